BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('2');
CREATE TABLE audit (
	id INTEGER NOT NULL, 
	body JSON NOT NULL, 
	PRIMARY KEY (id)
);
CREATE TABLE correction (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	at VARCHAR NOT NULL, 
	"by" VARCHAR NOT NULL, 
	text VARCHAR NOT NULL, 
	body JSON NOT NULL, 
	UNIQUE (text)
);
CREATE TABLE credential (
	kind VARCHAR NOT NULL, 
	name VARCHAR NOT NULL, 
	grant VARCHAR NOT NULL, 
	digest VARCHAR NOT NULL, 
	created_at VARCHAR NOT NULL, 
	revoked_at VARCHAR, expires_at VARCHAR, 
	PRIMARY KEY (kind, name)
);
CREATE TABLE event (
	id INTEGER NOT NULL, 
	at VARCHAR NOT NULL, 
	kind VARCHAR NOT NULL, 
	message VARCHAR NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "event" VALUES(1,'2026-12-31T09:50:26.776+00:00','plan','plan 1 is confirmed: stated outright, so it needs no probation');
INSERT INTO "event" VALUES(2,'2026-12-31T09:50:26.847+00:00','intent','chat is met: every objective holds');
INSERT INTO "event" VALUES(3,'2026-12-31T09:50:27.271+00:00','intent','chat is violated: ttft p95 <= 400ms: observed 780.7ms');
INSERT INTO "event" VALUES(4,'2026-12-31T09:50:27.275+00:00','plan','plan 2 is pending: chat ttft p95 is 780ms, target 400ms. The chunks of prefill hold the worker for 850ms a step. Search chose, since no model is configured: shorter prefill chunks for other classes. The twin expects chat ttft p95 at 240ms.');
CREATE TABLE intent (
	name VARCHAR NOT NULL, 
	generation INTEGER NOT NULL, 
	body JSON NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "intent" VALUES('chat',1,'{"name": "chat", "traffic_class": "chat", "priority": "high", "match": null, "link": null, "when": null, "timezone": "UTC", "days": [], "objectives": [{"metric": "ttft", "stat": "p95", "op": "<=", "value": 0.4}], "window_s": 60.0, "optimize": "throughput", "text": null, "translated": false}');
CREATE TABLE "plan" (
	id INTEGER NOT NULL, 
	body JSON NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "plan" VALUES(1,'{"created_at": "2026-03-02T12:00:00Z", "applied_at": null, "trigger": "intent", "proposed_by": "stated", "changes": [{"target": "worker/w0", "knob": "classes.chat.priority", "from": 40, "to": 60}], "rationale": "Applied chat.", "diagnosis": "", "remedies": [], "rounds": [], "considered": {}, "twin_runs": 0, "predicted": {}, "measured": {}, "outcome": "confirmed", "verdict": "stated outright, so it needs no probation", "commands": [], "precedent": null}');
INSERT INTO "plan" VALUES(2,'{"created_at": "2026-03-02T12:00:23Z", "applied_at": null, "trigger": "drift", "proposed_by": "search", "changes": [{"target": "worker/w0", "knob": "classes.default.chunk", "from": 65536, "to": 96}, {"target": "worker/w0", "knob": "classes.default.step_s", "from": null, "to": 0.18}, {"target": "worker/w0", "knob": "classes.setpoint-planner.chunk", "from": 65536, "to": 96}, {"target": "worker/w0", "knob": "classes.setpoint-planner.step_s", "from": null, "to": 0.18}], "rationale": "chat ttft p95 is 780ms, target 400ms. The chunks of prefill hold the worker for 850ms a step. Search chose, since no model is configured: shorter prefill chunks for other classes. The twin expects chat ttft p95 at 240ms.", "diagnosis": "chat ttft p95 is 780ms, target 400ms. The chunks of prefill hold the worker for 850ms a step.", "remedies": ["chunks_shorter"], "rounds": [], "considered": {"batch_smaller": "chat ttft p95 at 560ms, 400 tokens a second", "budget_larger": "chat ttft p95 at 770ms, 575 tokens a second", "chunks_shorter": "chat ttft p95 at 240ms, 517 tokens a second", "weights_lighter": "chat ttft p95 at 770ms, 575 tokens a second"}, "twin_runs": 15, "predicted": {"chat ttft p95": 0.23770778333082987}, "measured": {}, "outcome": "pending", "verdict": "", "commands": [], "precedent": {"intents": "3263e527cabc494d", "load": {"worker/w0 slowdown": -0.0, "default clients": 3.0, "default prompt": 8.75, "default output": 5.58, "chat rate": 1.0, "chat prompt": 5.95, "chat output": 5.32}, "tuning": {"worker/w0": {"classes.default.chunk": 96, "classes.default.step_s": 0.18, "classes.setpoint-planner.chunk": 96, "classes.setpoint-planner.step_s": 0.18}}, "failed": false}}');
CREATE TABLE planner (
	id INTEGER NOT NULL, 
	body JSON NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "planner" VALUES(1,'{"tuning": {}, "frozen": null, "holding": false}');
CREATE TABLE reading (
	written VARCHAR NOT NULL, 
	body JSON NOT NULL, 
	PRIMARY KEY (written)
);
DELETE FROM "sqlite_sequence";
COMMIT;
PRAGMA user_version = 2;
