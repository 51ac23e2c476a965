PRAGMA foreign_keys=OFF;
BEGIN TRANSACTION;
CREATE TABLE hostling_meta (name TEXT PRIMARY KEY, value INTEGER NOT NULL) STRICT, WITHOUT ROWID;
INSERT INTO hostling_meta VALUES('departures',0);
INSERT INTO hostling_meta VALUES('hostling_other_ids',6);
INSERT INTO hostling_meta VALUES('hostling_run_ids',5);
INSERT INTO hostling_meta VALUES('id',1748453827966006543);
INSERT INTO hostling_meta VALUES('version',1);
CREATE TABLE hostling_job (
    id INTEGER PRIMARY KEY,
    key TEXT NOT NULL UNIQUE,
    job_group TEXT NOT NULL,  -- empty if it has none
    handler TEXT,             -- null if programs declare it with its code
    paused INTEGER NOT NULL DEFAULT 0,
    settings TEXT NOT NULL,
    saved TEXT NOT NULL DEFAULT '{}',
    versions TEXT NOT NULL      -- what has been declared of it and its triggers
) STRICT, WITHOUT ROWID;
INSERT INTO hostling_job VALUES(1,'reports/daily','reports',NULL,0,'{"data":{"format":"pdf"},"retry":{"backoff":{"first":{"nanos":0,"secs":1},"jitter":true,"max":{"nanos":0,"secs":300}},"times":3},"timeout":{"nanos":0,"secs":3600}}','{"sent":1}','{"":[17886962281954375902],"default":[14377473479921124588]}');
INSERT INTO hostling_job VALUES(3,'welcome','',NULL,0,'{}','{}','{"":[645223143103797797],"default":[11616139773591583101]}');
INSERT INTO hostling_job VALUES(5,'mail','','mail',0,'{"handler":"mail","max_concurrency":1}','{}','{}');
CREATE TABLE hostling_pause (job_group TEXT PRIMARY KEY) STRICT, WITHOUT ROWID;
INSERT INTO hostling_pause VALUES('reports');
CREATE TABLE hostling_trigger (
    id INTEGER PRIMARY KEY,
    job_id INTEGER NOT NULL,
    name TEXT NOT NULL,
    timing TEXT NOT NULL,
    settings TEXT NOT NULL,
    declared INTEGER NOT NULL,
    paused INTEGER NOT NULL,
    anchor INTEGER NOT NULL,
    next_at INTEGER,              -- null while it waits for its run
    previous_at INTEGER,
    fired INTEGER NOT NULL,
    skipping INTEGER NOT NULL,    -- whether its last tick was skipped
    UNIQUE (job_id, name)
) STRICT, WITHOUT ROWID;
INSERT INTO hostling_trigger VALUES(2,1,'default','{"pattern":{"cron":{"expression":"0 9 * * MON-FRI","dialect":"standard","timezone":"Europe/Paris"}}}','{}',1,0,0,1798790400000000,NULL,0,0);
CREATE TABLE hostling_run (
    lane INTEGER NOT NULL,
    id INTEGER NOT NULL,
    job_id INTEGER NOT NULL,
    priority INTEGER NOT NULL,
    scheduled_at INTEGER NOT NULL,
    attempt INTEGER NOT NULL DEFAULT 1,
    crashes INTEGER,              -- how many nodes died during this attempt
    interrupted INTEGER,          -- 1 on request, 2 by the next tick
    not_before INTEGER,
    claimed_at INTEGER,
    trigger_id INTEGER,           -- set if that trigger's later ticks mind this run
    trigger_name TEXT,
    recurs INTEGER,               -- whether that trigger does
    data TEXT,
    PRIMARY KEY (lane, id)
) STRICT, WITHOUT ROWID;
INSERT INTO hostling_run VALUES(6000000000000005,5,5,5,1798775129292140,1,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{"to":"second"}');
INSERT INTO hostling_run VALUES(13000000000000006,4,5,5,1798775129292140,1,NULL,NULL,NULL,1798775129316327,NULL,NULL,NULL,'{"to":"first"}');
CREATE TABLE hostling_key (
    job_id INTEGER NOT NULL,
    key TEXT NOT NULL,
    run_id INTEGER NOT NULL,
    expires_at INTEGER NOT NULL,
    PRIMARY KEY (job_id, key)
) STRICT, WITHOUT ROWID;
INSERT INTO hostling_key VALUES(5,'first',4,1798861529292140);
INSERT INTO hostling_key VALUES(5,'nobody',3,1798861529235188);
INSERT INTO hostling_key VALUES(5,'second',5,1798861529292140);
CREATE TABLE hostling_outcome (
    run_id INTEGER PRIMARY KEY,
    outcome TEXT NOT NULL,
    expires_at INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
INSERT INTO hostling_outcome VALUES(3,'{"status":"failed","error":"no such address"}',1799379929261386);
CREATE TABLE hostling_failed (
    run_id INTEGER PRIMARY KEY,
    job_id INTEGER NOT NULL,
    priority INTEGER NOT NULL,
    expires_at INTEGER,
    record TEXT NOT NULL,
    output TEXT NOT NULL,
    data TEXT
) STRICT, WITHOUT ROWID;
INSERT INTO hostling_failed VALUES(3,5,5,NULL,'{"run":3,"trigger":null,"attempt":1,"scheduled_at":"2027-01-01T03:45:29.235188Z","started_at":"2027-01-01T03:45:29.258459326Z","duration":{"secs":0,"nanos":39704},"outcome":{"status":"failed","error":"no such address"}}','""','{"to":"nobody"}');
CREATE TABLE hostling_history (
    job_id INTEGER NOT NULL,
    slot INTEGER NOT NULL,
    number INTEGER NOT NULL,
    record TEXT NOT NULL,
    output TEXT NOT NULL,
    PRIMARY KEY (job_id, slot)
) STRICT, WITHOUT ROWID;
INSERT INTO hostling_history VALUES(1,1,1,'{"run":1,"trigger":null,"attempt":1,"scheduled_at":"2027-01-01T03:45:29.165954Z","started_at":"2027-01-01T03:45:29.189853832Z","duration":{"secs":0,"nanos":30887},"outcome":{"status":"succeeded"}}','"sent ✓"');
INSERT INTO hostling_history VALUES(3,1,1,'{"run":2,"trigger":"default","attempt":1,"scheduled_at":"1970-01-01T00:00:00Z","started_at":"2027-01-01T03:45:29.189921669Z","duration":{"secs":0,"nanos":2696},"outcome":{"status":"succeeded"}}','""');
INSERT INTO hostling_history VALUES(5,1,1,'{"run":3,"trigger":null,"attempt":1,"scheduled_at":"2027-01-01T03:45:29.235188Z","started_at":"2027-01-01T03:45:29.258459326Z","duration":{"secs":0,"nanos":39704},"outcome":{"status":"failed","error":"no such address"}}','""');
CREATE TABLE hostling_tally (
    job_id INTEGER PRIMARY KEY,
    attempts INTEGER NOT NULL,
    succeeded INTEGER NOT NULL,
    failed INTEGER NOT NULL,
    skipped INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
INSERT INTO hostling_tally VALUES(1,1,1,0,0);
INSERT INTO hostling_tally VALUES(3,1,1,0,0);
INSERT INTO hostling_tally VALUES(5,1,0,1,0);
CREATE TABLE hostling_activity (
    minute INTEGER NOT NULL,
    node_id INTEGER NOT NULL,
    succeeded INTEGER NOT NULL,
    failed INTEGER NOT NULL,
    skipped INTEGER NOT NULL,
    PRIMARY KEY (minute, node_id)
) STRICT, WITHOUT ROWID;
INSERT INTO hostling_activity VALUES(29979585,6,2,1,0);
CREATE TABLE hostling_node (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL,
    started_at INTEGER NOT NULL,
    seen_at INTEGER NOT NULL,
    expires_at INTEGER NOT NULL,
    handlers TEXT NOT NULL
) STRICT, WITHOUT ROWID;
INSERT INTO hostling_node VALUES(6,'example:1',1798775129145015,1798775129145015,0,'["mail"]');
CREATE TABLE hostling_declaration (
    node_id INTEGER NOT NULL,
    job_key TEXT NOT NULL,
    digests TEXT NOT NULL,
    PRIMARY KEY (node_id, job_key)
) STRICT, WITHOUT ROWID;
INSERT INTO hostling_declaration VALUES(6,'reports/daily','{"":17886962281954375902,"default":14377473479921124588}');
INSERT INTO hostling_declaration VALUES(6,'welcome','{"":645223143103797797,"default":11616139773591583101}');
CREATE TABLE hostling_gate (
    name TEXT PRIMARY KEY,
    token INTEGER NOT NULL DEFAULT 0,
    full_at INTEGER NOT NULL DEFAULT 0,  -- in nanoseconds
    next_node INTEGER,                   -- a node that was refused, and is kept the next turn
    kept_until INTEGER
) STRICT, WITHOUT ROWID;
CREATE TABLE hostling_hold (
    gate TEXT NOT NULL,
    node_id INTEGER NOT NULL,
    number INTEGER NOT NULL,
    PRIMARY KEY (gate, node_id, number)
) STRICT, WITHOUT ROWID;
CREATE INDEX hostling_trigger_due ON hostling_trigger (next_at, id);
CREATE INDEX hostling_run_delayed ON hostling_run (not_before) WHERE not_before IS NOT NULL;
CREATE INDEX hostling_run_of_trigger ON hostling_run (trigger_id, id) WHERE trigger_id IS NOT NULL;
CREATE INDEX hostling_key_expiry ON hostling_key (expires_at);
CREATE INDEX hostling_outcome_expiry ON hostling_outcome (expires_at);
CREATE INDEX hostling_failed_of_job ON hostling_failed (job_id);
CREATE INDEX hostling_failed_expiry ON hostling_failed (expires_at) WHERE expires_at IS NOT NULL;
COMMIT;
