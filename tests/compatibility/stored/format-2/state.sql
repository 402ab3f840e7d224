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
INSERT INTO "audit" VALUES(1,'{"at": "2026-12-25T18:00:25.773+00:00", "by": "admin", "role": "admin", "action": "intent.create", "subject": "backup", "before": null, "after": {"class": "backup", "priority": "best-effort", "match": {"port": "5000-5100", "protocol": "tcp", "subnet": "10.0.0.0/24", "dscp": 46}}}');
INSERT INTO "audit" VALUES(2,'{"at": "2026-12-25T18:00:25.773+00:00", "by": "admin", "role": "admin", "action": "intent.create", "subject": "gone", "before": null, "after": {"class": "gone", "priority": "low"}}');
INSERT INTO "audit" VALUES(3,'{"at": "2026-12-25T18:00:25.773+00:00", "by": "admin", "role": "admin", "action": "intent.create", "subject": "night", "before": null, "after": {"class": "reports", "priority": "low", "when": "22:00-06:00", "timezone": "Europe/Berlin", "days": ["mon", "tue", "wed", "thu", "fri"]}}');
INSERT INTO "audit" VALUES(4,'{"at": "2026-12-25T18:00:25.773+00:00", "by": "admin", "role": "admin", "action": "intent.create", "subject": "search", "before": null, "after": {"class": "search", "objectives": ["itl mean <= 150ms", "memory <= 2GiB", "request_rate <= 5/s"], "window": "120s", "optimize": "cost"}}');
INSERT INTO "audit" VALUES(5,'{"at": "2026-12-25T18:00:28.134+00:00", "by": "admin", "role": "admin", "action": "intent.create", "subject": "agents", "before": null, "after": {"class": "agents", "objectives": ["ttft p90 <= 2s"], "text": "Agent requests should see a first token within two seconds, nine times in ten.", "translated": true}}');
INSERT INTO "audit" VALUES(6,'{"at": "2026-12-25T18:00:28.134+00:00", "by": "admin", "role": "admin", "action": "intent.change", "subject": "night", "before": {"class": "reports", "priority": "low", "when": "22:00-06:00", "timezone": "Europe/Berlin", "days": ["mon", "tue", "wed", "thu", "fri"]}, "after": {"class": "reports", "priority": "best-effort", "when": "22:00-06:00", "timezone": "Europe/Berlin", "days": ["mon", "tue", "wed", "thu", "fri"]}}');
INSERT INTO "audit" VALUES(7,'{"at": "2026-12-25T18:00:28.142+00:00", "by": "admin", "role": "admin", "action": "intent.delete", "subject": "gone", "before": {"class": "gone", "priority": "low"}, "after": null}');
INSERT INTO "audit" VALUES(8,'{"at": "2026-12-25T18:00:28.153+00:00", "by": "admin", "role": "admin", "action": "correction.add", "subject": "1", "before": null, "after": {"text": "chat must feel instant, 300ms", "read_back": "Class chat: time to first token at most 300ms, 99% of the time."}}');
INSERT INTO "audit" VALUES(9,'{"at": "2026-12-25T18:00:28.160+00:00", "by": "admin", "role": "admin", "action": "token.create", "subject": "lasting", "before": null, "after": {"role": "viewer"}}');
INSERT INTO "audit" VALUES(10,'{"at": "2026-12-25T18:00:28.167+00:00", "by": "admin", "role": "admin", "action": "token.create", "subject": "ci", "before": null, "after": {"role": "operator"}}');
INSERT INTO "audit" VALUES(11,'{"at": "2026-12-25T18:00:28.172+00:00", "by": "admin", "role": "admin", "action": "token.create", "subject": "former", "before": null, "after": {"role": "operator"}}');
INSERT INTO "audit" VALUES(12,'{"at": "2026-12-25T18:00:28.177+00:00", "by": "admin", "role": "admin", "action": "key.create", "subject": "web", "before": null, "after": {"class": "search"}}');
INSERT INTO "audit" VALUES(13,'{"at": "2026-12-25T18:00:28.181+00:00", "by": "admin", "role": "admin", "action": "key.create", "subject": "leaked", "before": null, "after": {"class": "search"}}');
INSERT INTO "audit" VALUES(14,'{"at": "2026-12-25T18:00:28.187+00:00", "by": "admin", "role": "admin", "action": "token.revoke", "subject": "former", "before": {"role": "operator"}, "after": null}');
INSERT INTO "audit" VALUES(15,'{"at": "2026-12-25T18:00:28.192+00:00", "by": "admin", "role": "admin", "action": "key.revoke", "subject": "leaked", "before": {"class": "search"}, "after": null}');
CREATE TABLE correction (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	at VARCHAR NOT NULL, 
	"by" VARCHAR NOT NULL, 
	text VARCHAR NOT NULL, 
	body JSON NOT NULL, 
	UNIQUE (text)
);
INSERT INTO "correction" VALUES(1,'2026-12-25T18:00:28+00:00','admin','chat must feel instant, 300ms','{"text": "chat must feel instant, 300ms", "intents": [{"name": "chat", "objectives": [{"metric": "ttft", "stat": "p99", "op": "<=", "value": 0.3}]}]}');
CREATE TABLE credential (
	kind VARCHAR NOT NULL, 
	name VARCHAR NOT NULL, 
	grant VARCHAR NOT NULL, 
	digest VARCHAR NOT NULL, 
	created_at VARCHAR NOT NULL, 
	revoked_at VARCHAR, expires_at VARCHAR, 
	PRIMARY KEY (kind, name)
);
INSERT INTO "credential" VALUES('token','lasting','viewer','5f0c7f150a52e8f8a6cf49fb55c3ea874f30290ccd5690122bc9342adc06e829','2026-12-25T18:00:28+00:00',NULL,'2026-12-26T18:00:28+00:00');
INSERT INTO "credential" VALUES('token','ci','operator','d9a6db97155ad021e0be9d3d7f2f6398c6bc18dc05383700d0abeeafdc0b0b1b','2026-12-25T18:00:28+00:00',NULL,NULL);
INSERT INTO "credential" VALUES('token','former','operator','166204dde6c707092a44c3e31a16342abe09df9ad04c1dbd1dbf7191f2035379','2026-12-25T18:00:28+00:00','2026-12-25T18:00:28+00:00',NULL);
INSERT INTO "credential" VALUES('key','web','search','48d99c16d51991508a7f8741b38403244d08cf74846e659fae1159cb2d7142cb','2026-12-25T18:00:28+00:00',NULL,NULL);
INSERT INTO "credential" VALUES('key','leaked','search','55b8b78c330ac5b4753b5e4ae86281c8d85a20c04f6a66a1264a6b7a892b8c7d','2026-12-25T18:00:28+00:00','2026-12-25T18:00:28+00:00',NULL);
CREATE TABLE event (
	id INTEGER NOT NULL, 
	at VARCHAR NOT NULL, 
	kind VARCHAR NOT NULL, 
	message VARCHAR NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "event" VALUES(1,'2026-12-25T18:00:25.763+00:00','plan','plan 1 is confirmed: stated outright, so it needs no probation');
INSERT INTO "event" VALUES(2,'2026-12-25T18:00:25.767+00:00','intent','backup is met: its priority is in force');
INSERT INTO "event" VALUES(3,'2026-12-25T18:00:25.771+00:00','intent','gone is met: its priority is in force');
INSERT INTO "event" VALUES(4,'2026-12-25T18:00:28.595+00:00','intent','backup is met: its priority is in force');
INSERT INTO "event" VALUES(5,'2026-12-25T18:00:28.610+00:00','plan','plan 2 is confirmed: stated outright, so it needs no probation');
INSERT INTO "event" VALUES(6,'2026-12-25T18:00:28.698+00:00','intent','chat is met: every objective holds');
INSERT INTO "event" VALUES(7,'2026-12-25T18:00:29.028+00:00','intent','chat is violated: ttft p95 <= 400ms: observed 780.7ms');
INSERT INTO "event" VALUES(8,'2026-12-25T18:00:29.060+00:00','plan','plan 3 is on probation: chat ttft p95 is 780ms, target 400ms. The chunks of prefill hold the worker for 850ms a step. The model chose: shorter prefill chunks for other classes. The twin expects chat ttft p95 at 240ms.');
INSERT INTO "event" VALUES(9,'2026-12-25T18:00:29.157+00:00','plan','plan 3 is confirmed: chat ttft p95 <= 400ms, measured 253ms');
INSERT INTO "event" VALUES(10,'2026-12-25T18:00:29.165+00:00','intent','chat is met: every objective holds');
INSERT INTO "event" VALUES(11,'2026-12-25T18:00:31.419+00:00','planner','the planner is now in mode frozen');
CREATE TABLE intent (
	name VARCHAR NOT NULL, 
	generation INTEGER NOT NULL, 
	body JSON NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "intent" VALUES('backup',1,'{"name": "backup", "traffic_class": "backup", "priority": "best-effort", "match": {"port": "5000-5100", "protocol": "tcp", "subnet": "10.0.0.0/24", "dscp": 46}, "link": null, "when": null, "timezone": "UTC", "days": [], "objectives": [], "window_s": 60.0, "optimize": "throughput", "text": null, "translated": false}');
INSERT INTO "intent" VALUES('search',1,'{"name": "search", "traffic_class": "search", "priority": "normal", "match": null, "link": null, "when": null, "timezone": "UTC", "days": [], "objectives": [{"metric": "itl", "stat": "mean", "op": "<=", "value": 0.15}, {"metric": "memory", "stat": null, "op": "<=", "value": 2147483648.0}, {"metric": "request_rate", "stat": null, "op": "<=", "value": 5.0}], "window_s": 120.0, "optimize": "cost", "text": null, "translated": false}');
INSERT INTO "intent" VALUES('night',2,'{"name": "night", "traffic_class": "reports", "priority": "best-effort", "match": null, "link": null, "when": "22:00-06:00", "timezone": "Europe/Berlin", "days": ["mon", "tue", "wed", "thu", "fri"], "objectives": [], "window_s": 60.0, "optimize": "throughput", "text": null, "translated": false}');
INSERT INTO "intent" VALUES('agents',1,'{"name": "agents", "traffic_class": "agents", "priority": "normal", "match": null, "link": null, "when": null, "timezone": "UTC", "days": [], "objectives": [{"metric": "ttft", "stat": "p90", "op": "<=", "value": 2.0}], "window_s": 60.0, "optimize": "throughput", "text": "Agent requests should see a first token within two seconds, nine times in ten.", "translated": true}');
INSERT INTO "intent" VALUES('chat',1,'{"name": "chat", "traffic_class": "chat", "priority": "high", "match": null, "link": null, "when": null, "timezone": "UTC", "days": [], "objectives": [{"metric": "ttft", "stat": "p95", "op": "<=", "value": 0.4}], "window_s": 60.0, "optimize": "throughput", "text": null, "translated": false}');
CREATE TABLE "plan" (
	id INTEGER NOT NULL, 
	body JSON NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "plan" VALUES(1,'{"created_at": "2026-12-25T18:00:25.753275Z", "applied_at": null, "trigger": "intent", "proposed_by": "stated", "changes": [{"target": "gateway", "knob": "classes.search.max_request_rate", "from": null, "to": 5.0}], "rationale": "Applied night, backup, search, gone.", "diagnosis": "", "remedies": [], "rounds": [], "considered": {}, "twin_runs": 0, "predicted": {}, "measured": {}, "outcome": "confirmed", "verdict": "stated outright, so it needs no probation", "commands": [], "precedent": null}');
INSERT INTO "plan" VALUES(2,'{"created_at": "2026-03-02T12:00:00Z", "applied_at": null, "trigger": "intent", "proposed_by": "stated", "changes": [{"target": "worker/w0", "knob": "classes.chat.priority", "from": 40, "to": 60}], "rationale": "Applied chat.", "diagnosis": "", "remedies": [], "rounds": [], "considered": {}, "twin_runs": 0, "predicted": {}, "measured": {}, "outcome": "confirmed", "verdict": "stated outright, so it needs no probation", "commands": [], "precedent": null}');
INSERT INTO "plan" VALUES(3,'{"created_at": "2026-03-02T12:00:23Z", "applied_at": "2026-03-02T12:00:23Z", "trigger": "drift", "proposed_by": "llm", "changes": [{"target": "worker/w0", "knob": "classes.default.chunk", "from": 65536, "to": 96}, {"target": "worker/w0", "knob": "classes.default.step_s", "from": null, "to": 0.18}, {"target": "worker/w0", "knob": "classes.setpoint-planner.chunk", "from": 65536, "to": 96}, {"target": "worker/w0", "knob": "classes.setpoint-planner.step_s", "from": null, "to": 0.18}], "rationale": "chat ttft p95 is 780ms, target 400ms. The chunks of prefill hold the worker for 850ms a step. The model chose: shorter prefill chunks for other classes. The twin expects chat ttft p95 at 240ms.", "diagnosis": "chat ttft p95 is 780ms, target 400ms. The chunks of prefill hold the worker for 850ms a step.", "remedies": ["chunks_shorter"], "rounds": [{"offered": ["batch_smaller", "budget_larger", "chunks_shorter", "weights_lighter"], "answer": "{\"remedy\": \"chunks_shorter\"}", "objection": null}], "considered": {"chunks_shorter": "chat ttft p95 at 240ms, 517 tokens a second"}, "twin_runs": 7, "predicted": {"chat ttft p95": 0.23770778333082987}, "measured": {"chat ttft p95": 0.2525031350536935, "search memory": 0.0, "search request_rate": 0.0}, "outcome": "confirmed", "verdict": "chat ttft p95 <= 400ms, measured 253ms", "commands": [], "precedent": {"intents": "ce88e505a17c8a2c", "load": {"worker/w0 slowdown": -0.0, "default clients": 3.0, "default prompt": 8.75, "default output": 5.58, "chat rate": 1.0, "chat prompt": 5.95, "chat output": 5.32}, "tuning": {"worker/w0": {"classes.default.chunk": 96, "classes.default.step_s": 0.18, "classes.setpoint-planner.chunk": 96, "classes.setpoint-planner.step_s": 0.18}}, "failed": false}}');
CREATE TABLE planner (
	id INTEGER NOT NULL, 
	body JSON NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "planner" VALUES(1,'{"tuning": {"worker/w0": {"classes.default.chunk": 96, "classes.default.step_s": 0.18, "classes.setpoint-planner.chunk": 96, "classes.setpoint-planner.step_s": 0.18}}, "frozen": true, "holding": false}');
CREATE TABLE reading (
	written VARCHAR NOT NULL, 
	body JSON NOT NULL, 
	PRIMARY KEY (written)
);
INSERT INTO "reading" VALUES('f6cba94d8b0a333c9160ffc7b6e69ba598d5b9aad49cf70312215f4b9ecf8fd3','{"name": "agents", "traffic_class": "agents", "priority": "normal", "match": null, "link": null, "when": null, "timezone": "UTC", "days": [], "objectives": [{"metric": "ttft", "stat": "p90", "op": "<=", "value": 2.0}], "window_s": 60.0, "optimize": "throughput", "text": "Agent requests should see a first token within two seconds, nine times in ten.", "translated": true}');
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('correction',1);
COMMIT;
PRAGMA user_version = 2;
