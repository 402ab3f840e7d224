BEGIN TRANSACTION;
CREATE TABLE audit (
	id INTEGER NOT NULL, 
	body JSON NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "audit" VALUES(1,'{"at": "2026-12-25T17:58:09.066+00:00", "by": "admin", "role": "admin", "action": "intent.create", "subject": "backup", "before": null, "after": {"class": "backup", "priority": "best-effort", "match": {"port": "5000-5100", "protocol": "tcp", "subnet": "10.0.0.0/24", "dscp": 46}}}');
INSERT INTO "audit" VALUES(2,'{"at": "2026-12-25T17:58:09.066+00:00", "by": "admin", "role": "admin", "action": "intent.create", "subject": "gone", "before": null, "after": {"class": "gone", "priority": "low"}}');
INSERT INTO "audit" VALUES(3,'{"at": "2026-12-25T17:58:09.066+00:00", "by": "admin", "role": "admin", "action": "intent.create", "subject": "night", "before": null, "after": {"class": "reports", "priority": "low", "when": "22:00-06:00", "timezone": "Europe/Berlin", "days": ["mon", "tue", "wed", "thu", "fri"]}}');
INSERT INTO "audit" VALUES(4,'{"at": "2026-12-25T17:58:09.066+00:00", "by": "admin", "role": "admin", "action": "intent.create", "subject": "search", "before": null, "after": {"class": "search", "objectives": ["itl mean <= 150ms", "memory <= 2GiB", "request_rate <= 5/s"], "window": "120s", "optimize": "cost"}}');
INSERT INTO "audit" VALUES(5,'{"at": "2026-12-25T17:58:13.347+00:00", "by": "admin", "role": "admin", "action": "intent.create", "subject": "agents", "before": null, "after": {"class": "agents", "objectives": ["ttft p90 <= 2s"], "text": "Agent requests should see a first token within two seconds, nine times in ten.", "translated": true}}');
INSERT INTO "audit" VALUES(6,'{"at": "2026-12-25T17:58:13.347+00:00", "by": "admin", "role": "admin", "action": "intent.change", "subject": "night", "before": {"class": "reports", "priority": "low", "when": "22:00-06:00", "timezone": "Europe/Berlin", "days": ["mon", "tue", "wed", "thu", "fri"]}, "after": {"class": "reports", "priority": "best-effort", "when": "22:00-06:00", "timezone": "Europe/Berlin", "days": ["mon", "tue", "wed", "thu", "fri"]}}');
INSERT INTO "audit" VALUES(7,'{"at": "2026-12-25T17:58:13.393+00:00", "by": "admin", "role": "admin", "action": "intent.delete", "subject": "gone", "before": {"class": "gone", "priority": "low"}, "after": null}');
INSERT INTO "audit" VALUES(8,'{"at": "2026-12-25T17:58:13.447+00:00", "by": "admin", "role": "admin", "action": "correction.add", "subject": "1", "before": null, "after": {"text": "chat must feel instant, 300ms", "read_back": "Class chat: time to first token at most 300ms, 99% of the time."}}');
INSERT INTO "audit" VALUES(9,'{"at": "2026-12-25T17:58:13.520+00:00", "by": "admin", "role": "admin", "action": "token.create", "subject": "ci", "before": null, "after": {"role": "operator"}}');
INSERT INTO "audit" VALUES(10,'{"at": "2026-12-25T17:58:13.570+00:00", "by": "admin", "role": "admin", "action": "token.create", "subject": "former", "before": null, "after": {"role": "operator"}}');
INSERT INTO "audit" VALUES(11,'{"at": "2026-12-25T17:58:13.606+00:00", "by": "admin", "role": "admin", "action": "key.create", "subject": "web", "before": null, "after": {"class": "search"}}');
INSERT INTO "audit" VALUES(12,'{"at": "2026-12-25T17:58:13.653+00:00", "by": "admin", "role": "admin", "action": "key.create", "subject": "leaked", "before": null, "after": {"class": "search"}}');
INSERT INTO "audit" VALUES(13,'{"at": "2026-12-25T17:58:13.688+00:00", "by": "admin", "role": "admin", "action": "token.revoke", "subject": "former", "before": {"role": "operator"}, "after": null}');
INSERT INTO "audit" VALUES(14,'{"at": "2026-12-25T17:58:13.728+00:00", "by": "admin", "role": "admin", "action": "key.revoke", "subject": "leaked", "before": {"class": "search"}, "after": null}');
CREATE TABLE correction (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	at VARCHAR NOT NULL, 
	"by" VARCHAR NOT NULL, 
	text VARCHAR NOT NULL, 
	body JSON NOT NULL, 
	UNIQUE (text)
);
INSERT INTO "correction" VALUES(1,'2026-12-25T17:58:13+00:00','admin','chat must feel instant, 300ms','{"text": "chat must feel instant, 300ms", "intents": [{"name": "chat", "objectives": [{"metric": "ttft", "stat": "p99", "op": "<=", "value": 0.3}]}]}');
CREATE TABLE credential (
	kind VARCHAR NOT NULL, 
	name VARCHAR NOT NULL, 
	grant VARCHAR NOT NULL, 
	digest VARCHAR NOT NULL, 
	created_at VARCHAR NOT NULL, 
	revoked_at VARCHAR, 
	PRIMARY KEY (kind, name)
);
INSERT INTO "credential" VALUES('token','ci','operator','0b732819cf6a1fbb664f86cf443464dc0bb1b01f8ced67d685f4cd128944cbb6','2026-12-25T17:58:13+00:00',NULL);
INSERT INTO "credential" VALUES('token','former','operator','108945b4d40ebbf587bae84f3c719b664e22917332d53f8d0ab960a487e3d629','2026-12-25T17:58:13+00:00','2026-12-25T17:58:13+00:00');
INSERT INTO "credential" VALUES('key','web','search','21474f8e59f9e78838e3273f01cf2b95b729cdb506de587f64ac113ac29cb85b','2026-12-25T17:58:13+00:00',NULL);
INSERT INTO "credential" VALUES('key','leaked','search','0362850fa4a3f1bd4bdb8f41deb3e6c6312487f415d9f11150fbca26ea92c838','2026-12-25T17:58:13+00:00','2026-12-25T17:58:13+00:00');
CREATE TABLE event (
	id INTEGER NOT NULL, 
	at VARCHAR NOT NULL, 
	kind VARCHAR NOT NULL, 
	message VARCHAR NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "event" VALUES(1,'2026-12-25T17:58:09.048+00:00','plan','plan 1 is confirmed: stated outright, so it needs no probation');
INSERT INTO "event" VALUES(2,'2026-12-25T17:58:09.061+00:00','intent','backup is met: its priority is in force');
INSERT INTO "event" VALUES(3,'2026-12-25T17:58:09.063+00:00','intent','gone is met: its priority is in force');
INSERT INTO "event" VALUES(4,'2026-12-25T17:58:14.497+00:00','intent','backup is met: its priority is in force');
INSERT INTO "event" VALUES(5,'2026-12-25T17:58:14.544+00:00','plan','plan 2 is confirmed: stated outright, so it needs no probation');
INSERT INTO "event" VALUES(6,'2026-12-25T17:58:14.742+00:00','intent','chat is met: every objective holds');
INSERT INTO "event" VALUES(7,'2026-12-25T17:58:15.319+00:00','intent','chat is violated: ttft p95 <= 400ms: observed 780.7ms');
INSERT INTO "event" VALUES(8,'2026-12-25T17:58:15.332+00:00','plan','plan 3 is on probation: chat ttft p95 is 780ms, target 400ms. The chunks of prefill hold the worker for 850ms a step. The model chose: shorter prefill chunks for other classes. The twin expects chat ttft p95 at 250ms.');
INSERT INTO "event" VALUES(9,'2026-12-25T17:58:15.448+00:00','plan','plan 3 is confirmed: chat ttft p95 <= 400ms, measured 268ms');
INSERT INTO "event" VALUES(10,'2026-12-25T17:58:15.458+00:00','intent','chat is met: every objective holds');
INSERT INTO "event" VALUES(11,'2026-12-25T17:58:18.410+00:00','planner','the planner is now in mode frozen');
CREATE TABLE intent (
	name VARCHAR NOT NULL, 
	generation INTEGER NOT NULL, 
	body JSON NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "intent" VALUES('night',2,'{"name": "night", "traffic_class": "reports", "priority": "best-effort", "match": null, "link": null, "when": "22:00-06:00", "timezone": "Europe/Berlin", "days": ["mon", "tue", "wed", "thu", "fri"], "objectives": [], "window_s": 60.0, "optimize": "throughput", "text": null, "translated": false}');
INSERT INTO "intent" VALUES('backup',1,'{"name": "backup", "traffic_class": "backup", "priority": "best-effort", "match": {"port": "5000-5100", "protocol": "tcp", "subnet": "10.0.0.0/24", "dscp": 46}, "link": null, "when": null, "timezone": "UTC", "days": [], "objectives": [], "window_s": 60.0, "optimize": "throughput", "text": null, "translated": false}');
INSERT INTO "intent" VALUES('search',1,'{"name": "search", "traffic_class": "search", "priority": "normal", "match": null, "link": null, "when": null, "timezone": "UTC", "days": [], "objectives": [{"metric": "itl", "stat": "mean", "op": "<=", "value": 0.15}, {"metric": "memory", "stat": null, "op": "<=", "value": 2147483648.0}, {"metric": "request_rate", "stat": null, "op": "<=", "value": 5.0}], "window_s": 120.0, "optimize": "cost", "text": null, "translated": false}');
INSERT INTO "intent" VALUES('agents',1,'{"name": "agents", "traffic_class": "agents", "priority": "normal", "match": null, "link": null, "when": null, "timezone": "UTC", "days": [], "objectives": [{"metric": "ttft", "stat": "p90", "op": "<=", "value": 2.0}], "window_s": 60.0, "optimize": "throughput", "text": "Agent requests should see a first token within two seconds, nine times in ten.", "translated": true}');
INSERT INTO "intent" VALUES('chat',1,'{"name": "chat", "traffic_class": "chat", "priority": "high", "match": null, "link": null, "when": null, "timezone": "UTC", "days": [], "objectives": [{"metric": "ttft", "stat": "p95", "op": "<=", "value": 0.4}], "window_s": 60.0, "optimize": "throughput", "text": null, "translated": false}');
CREATE TABLE "plan" (
	id INTEGER NOT NULL, 
	body JSON NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "plan" VALUES(1,'{"created_at": "2026-12-25T17:58:09.036917Z", "applied_at": null, "trigger": "intent", "proposed_by": "stated", "changes": [{"target": "gateway", "knob": "classes.search.max_request_rate", "from": null, "to": 5.0}], "rationale": "Applied night, backup, search, gone.", "diagnosis": "", "remedies": [], "rounds": [], "considered": {}, "twin_runs": 0, "predicted": {}, "measured": {}, "outcome": "confirmed", "verdict": "stated outright, so it needs no probation", "commands": [], "precedent": null}');
INSERT INTO "plan" VALUES(2,'{"created_at": "2026-03-02T12:00:00Z", "applied_at": null, "trigger": "intent", "proposed_by": "stated", "changes": [{"target": "worker/w0", "knob": "classes.chat.priority", "from": 40, "to": 60}], "rationale": "Applied chat.", "diagnosis": "", "remedies": [], "rounds": [], "considered": {}, "twin_runs": 0, "predicted": {}, "measured": {}, "outcome": "confirmed", "verdict": "stated outright, so it needs no probation", "commands": [], "precedent": null}');
INSERT INTO "plan" VALUES(3,'{"created_at": "2026-03-02T12:00:23Z", "applied_at": "2026-03-02T12:00:23Z", "trigger": "drift", "proposed_by": "llm", "changes": [{"target": "worker/w0", "knob": "classes.default.chunk", "from": 65536, "to": 96}, {"target": "worker/w0", "knob": "classes.setpoint-planner.chunk", "from": 65536, "to": 96}], "rationale": "chat ttft p95 is 780ms, target 400ms. The chunks of prefill hold the worker for 850ms a step. The model chose: shorter prefill chunks for other classes. The twin expects chat ttft p95 at 250ms.", "diagnosis": "chat ttft p95 is 780ms, target 400ms. The chunks of prefill hold the worker for 850ms a step.", "remedies": ["chunks_shorter"], "rounds": [{"offered": ["batch_smaller", "budget_larger", "chunks_shorter", "weights_lighter"], "answer": "{\"remedy\": \"chunks_shorter\"}", "objection": null}], "considered": {"chunks_shorter": "chat ttft p95 at 250ms, 522 tokens a second"}, "twin_runs": 7, "predicted": {"chat ttft p95": 0.2513674757066937}, "measured": {"chat ttft p95": 0.26795834694406, "search memory": 0.0, "search request_rate": 0.0}, "outcome": "confirmed", "verdict": "chat ttft p95 <= 400ms, measured 268ms", "commands": [], "precedent": {"intents": "ce88e505a17c8a2c", "load": {"worker/w0 slowdown": -0.0, "default clients": 3.0, "default prompt": 8.75, "default output": 5.58, "chat rate": 1.0, "chat prompt": 5.95, "chat output": 5.32}, "tuning": {"worker/w0": {"classes.default.chunk": 96, "classes.setpoint-planner.chunk": 96}}, "failed": false}}');
CREATE TABLE planner (
	id INTEGER NOT NULL, 
	body JSON NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "planner" VALUES(1,'{"tuning": {"worker/w0": {"classes.default.chunk": 96, "classes.setpoint-planner.chunk": 96}}, "frozen": true, "holding": false}');
CREATE TABLE reading (
	written VARCHAR NOT NULL, 
	body JSON NOT NULL, 
	PRIMARY KEY (written)
);
INSERT INTO "reading" VALUES('f6cba94d8b0a333c9160ffc7b6e69ba598d5b9aad49cf70312215f4b9ecf8fd3','{"name": "agents", "traffic_class": "agents", "priority": "normal", "match": null, "link": null, "when": null, "timezone": "UTC", "days": [], "objectives": [{"metric": "ttft", "stat": "p90", "op": "<=", "value": 2.0}], "window_s": 60.0, "optimize": "throughput", "text": "Agent requests should see a first token within two seconds, nine times in ten.", "translated": true}');
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('correction',1);
COMMIT;
PRAGMA user_version = 1;
