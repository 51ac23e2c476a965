CREATE TABLE hostling_activity (
    minute bigint NOT NULL,
    node_id bigint NOT NULL,
    succeeded bigint NOT NULL,
    failed bigint NOT NULL,
    skipped bigint NOT NULL
);
CREATE TABLE hostling_declaration (
    node_id bigint NOT NULL,
    job_key text NOT NULL COLLATE pg_catalog."C",
    digests text NOT NULL
);
CREATE TABLE hostling_failed (
    run_id bigint NOT NULL,
    job_id bigint NOT NULL,
    priority bigint NOT NULL,
    expires_at bigint,
    record text NOT NULL,
    output text NOT NULL,
    data text
);
CREATE TABLE hostling_gate (
    name text NOT NULL COLLATE pg_catalog."C",
    token bigint DEFAULT 0 NOT NULL,
    full_at bigint DEFAULT 0 NOT NULL,
    next_node bigint,
    kept_until bigint
);
CREATE TABLE hostling_history (
    job_id bigint NOT NULL,
    slot bigint NOT NULL,
    number bigint NOT NULL,
    record text NOT NULL,
    output text NOT NULL
);
CREATE TABLE hostling_hold (
    gate text NOT NULL COLLATE pg_catalog."C",
    node_id bigint NOT NULL,
    number bigint NOT NULL
);
CREATE TABLE hostling_job (
    id bigint NOT NULL,
    key text NOT NULL COLLATE pg_catalog."C",
    job_group text NOT NULL COLLATE pg_catalog."C",
    handler text COLLATE pg_catalog."C",
    paused bigint DEFAULT 0 NOT NULL,
    settings text NOT NULL,
    saved text DEFAULT '{}'::text NOT NULL,
    versions text NOT NULL
);
CREATE TABLE hostling_key (
    job_id bigint NOT NULL,
    key text NOT NULL COLLATE pg_catalog."C",
    run_id bigint NOT NULL,
    expires_at bigint NOT NULL
);
CREATE TABLE hostling_meta (
    name text NOT NULL COLLATE pg_catalog."C",
    value bigint NOT NULL
);
CREATE TABLE hostling_node (
    id bigint NOT NULL,
    name text NOT NULL COLLATE pg_catalog."C",
    started_at bigint NOT NULL,
    seen_at bigint NOT NULL,
    expires_at bigint NOT NULL,
    handlers text NOT NULL
);
CREATE SEQUENCE hostling_other_ids
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
CREATE TABLE hostling_outcome (
    run_id bigint NOT NULL,
    outcome text NOT NULL,
    expires_at bigint NOT NULL
);
CREATE TABLE hostling_pause (
    job_group text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE hostling_run (
    lane bigint NOT NULL,
    id bigint NOT NULL,
    job_id bigint NOT NULL,
    priority bigint NOT NULL,
    scheduled_at bigint NOT NULL,
    attempt bigint DEFAULT 1 NOT NULL,
    crashes bigint,
    interrupted bigint,
    not_before bigint,
    claimed_at bigint,
    trigger_id bigint,
    trigger_name text COLLATE pg_catalog."C",
    recurs bigint,
    data text
);
CREATE SEQUENCE hostling_run_ids
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
CREATE TABLE hostling_tally (
    job_id bigint NOT NULL,
    attempts bigint NOT NULL,
    succeeded bigint NOT NULL,
    failed bigint NOT NULL,
    skipped bigint NOT NULL
);
CREATE TABLE hostling_trigger (
    id bigint NOT NULL,
    job_id bigint NOT NULL,
    name text NOT NULL COLLATE pg_catalog."C",
    timing text NOT NULL,
    settings text NOT NULL,
    declared bigint NOT NULL,
    paused bigint NOT NULL,
    anchor bigint NOT NULL,
    next_at bigint,
    previous_at bigint,
    fired bigint NOT NULL,
    skipping bigint NOT NULL
);
INSERT INTO hostling_activity (minute, node_id, succeeded, failed, skipped) VALUES (29979585, 6, 2, 1, 0);
INSERT INTO hostling_declaration (node_id, job_key, digests) VALUES (6, 'reports/daily', '{"":17886962281954375902,"default":14377473479921124588}');
INSERT INTO hostling_declaration (node_id, job_key, digests) VALUES (6, 'welcome', '{"":645223143103797797,"default":11616139773591583101}');
INSERT INTO hostling_failed (run_id, job_id, priority, expires_at, record, output, data) VALUES (3, 5, 5, NULL, '{"run":3,"trigger":null,"attempt":1,"scheduled_at":"2027-01-01T03:45:29.729432Z","started_at":"2027-01-01T03:45:29.761709051Z","duration":{"secs":0,"nanos":31198},"outcome":{"status":"failed","error":"no such address"}}', '""', '{"to":"nobody"}');
INSERT INTO hostling_history (job_id, slot, number, record, output) VALUES (1, 1, 1, '{"run":1,"trigger":null,"attempt":1,"scheduled_at":"2027-01-01T03:45:29.612091Z","started_at":"2027-01-01T03:45:29.664890478Z","duration":{"secs":0,"nanos":36118},"outcome":{"status":"succeeded"}}', '"sent ✓"');
INSERT INTO hostling_history (job_id, slot, number, record, output) VALUES (3, 1, 1, '{"run":2,"trigger":"default","attempt":1,"scheduled_at":"1970-01-01T00:00:00Z","started_at":"2027-01-01T03:45:29.66496094Z","duration":{"secs":0,"nanos":2895},"outcome":{"status":"succeeded"}}', '""');
INSERT INTO hostling_history (job_id, slot, number, record, output) VALUES (5, 1, 1, '{"run":3,"trigger":null,"attempt":1,"scheduled_at":"2027-01-01T03:45:29.729432Z","started_at":"2027-01-01T03:45:29.761709051Z","duration":{"secs":0,"nanos":31198},"outcome":{"status":"failed","error":"no such address"}}', '""');
INSERT INTO hostling_job (id, key, job_group, handler, paused, settings, saved, versions) VALUES (3, 'welcome', '', NULL, 0, '{}', '{}', '{"":[645223143103797797],"default":[11616139773591583101]}');
INSERT INTO hostling_job (id, key, job_group, handler, paused, settings, saved, versions) VALUES (5, 'mail', '', 'mail', 0, '{"handler":"mail","max_concurrency":1}', '{}', '{}');
INSERT INTO hostling_job (id, key, job_group, handler, paused, settings, saved, versions) VALUES (1, 'reports/daily', 'reports', NULL, 0, '{"data":{"format":"pdf"},"retry":{"backoff":{"first":{"nanos":0,"secs":1},"jitter":true,"max":{"nanos":0,"secs":300}},"times":3},"timeout":{"nanos":0,"secs":3600}}', '{"sent":1}', '{"":[17886962281954375902],"default":[14377473479921124588]}');
INSERT INTO hostling_key (job_id, key, run_id, expires_at) VALUES (5, 'nobody', 3, 1798861529729432);
INSERT INTO hostling_key (job_id, key, run_id, expires_at) VALUES (5, 'first', 4, 1798861529784798);
INSERT INTO hostling_key (job_id, key, run_id, expires_at) VALUES (5, 'second', 5, 1798861529784798);
INSERT INTO hostling_meta (name, value) VALUES ('departures', 0);
INSERT INTO hostling_meta (name, value) VALUES ('version', 1);
INSERT INTO hostling_meta (name, value) VALUES ('id', 5930409601697119393);
INSERT INTO hostling_node (id, name, started_at, seen_at, expires_at, handlers) VALUES (6, 'example:1', 1798775129566381, 1798775129566381, 0, '["mail"]');
INSERT INTO hostling_outcome (run_id, outcome, expires_at) VALUES (3, '{"status":"failed","error":"no such address"}', 1799379929763653);
INSERT INTO hostling_pause (job_group) VALUES ('reports');
INSERT INTO hostling_run (lane, id, job_id, priority, scheduled_at, attempt, crashes, interrupted, not_before, claimed_at, trigger_id, trigger_name, data) VALUES (6000000000000005, 5, 5, 5, 1798775129784798, 1, NULL, NULL, NULL, NULL, NULL, NULL, '{"to":"second"}');
INSERT INTO hostling_run (lane, id, job_id, priority, scheduled_at, attempt, crashes, interrupted, not_before, claimed_at, trigger_id, trigger_name, data) VALUES (13000000000000006, 4, 5, 5, 1798775129784798, 1, NULL, NULL, NULL, 1798775129799377, NULL, NULL, '{"to":"first"}');
INSERT INTO hostling_tally (job_id, attempts, succeeded, failed, skipped) VALUES (1, 1, 1, 0, 0);
INSERT INTO hostling_tally (job_id, attempts, succeeded, failed, skipped) VALUES (3, 1, 1, 0, 0);
INSERT INTO hostling_tally (job_id, attempts, succeeded, failed, skipped) VALUES (5, 1, 0, 1, 0);
INSERT INTO hostling_trigger (id, job_id, name, timing, settings, declared, paused, anchor, next_at, previous_at, fired, skipping) VALUES (2, 1, 'default', '{"pattern":{"cron":{"expression":"0 9 * * MON-FRI","dialect":"standard","timezone":"Europe/Paris"}}}', '{}', 1, 0, 0, 1798790400000000, NULL, 0, 0);
SELECT pg_catalog.setval('hostling_other_ids', 6, true);
SELECT pg_catalog.setval('hostling_run_ids', 5, true);
ALTER TABLE ONLY hostling_activity
    ADD CONSTRAINT hostling_activity_pkey PRIMARY KEY (minute, node_id);
ALTER TABLE ONLY hostling_declaration
    ADD CONSTRAINT hostling_declaration_pkey PRIMARY KEY (node_id, job_key);
ALTER TABLE ONLY hostling_failed
    ADD CONSTRAINT hostling_failed_pkey PRIMARY KEY (run_id);
ALTER TABLE ONLY hostling_gate
    ADD CONSTRAINT hostling_gate_pkey PRIMARY KEY (name);
ALTER TABLE ONLY hostling_history
    ADD CONSTRAINT hostling_history_pkey PRIMARY KEY (job_id, slot);
ALTER TABLE ONLY hostling_hold
    ADD CONSTRAINT hostling_hold_pkey PRIMARY KEY (gate, node_id, number);
ALTER TABLE ONLY hostling_job
    ADD CONSTRAINT hostling_job_key_key UNIQUE (key);
ALTER TABLE ONLY hostling_job
    ADD CONSTRAINT hostling_job_pkey PRIMARY KEY (id);
ALTER TABLE ONLY hostling_key
    ADD CONSTRAINT hostling_key_pkey PRIMARY KEY (job_id, key);
ALTER TABLE ONLY hostling_meta
    ADD CONSTRAINT hostling_meta_pkey PRIMARY KEY (name);
ALTER TABLE ONLY hostling_node
    ADD CONSTRAINT hostling_node_pkey PRIMARY KEY (id);
ALTER TABLE ONLY hostling_outcome
    ADD CONSTRAINT hostling_outcome_pkey PRIMARY KEY (run_id);
ALTER TABLE ONLY hostling_pause
    ADD CONSTRAINT hostling_pause_pkey PRIMARY KEY (job_group);
ALTER TABLE ONLY hostling_run
    ADD CONSTRAINT hostling_run_pkey PRIMARY KEY (lane, id);
ALTER TABLE ONLY hostling_tally
    ADD CONSTRAINT hostling_tally_pkey PRIMARY KEY (job_id);
ALTER TABLE ONLY hostling_trigger
    ADD CONSTRAINT hostling_trigger_job_id_name_key UNIQUE (job_id, name);
ALTER TABLE ONLY hostling_trigger
    ADD CONSTRAINT hostling_trigger_pkey PRIMARY KEY (id);
CREATE INDEX hostling_failed_expiry ON hostling_failed USING btree (expires_at) WHERE (expires_at IS NOT NULL);
CREATE INDEX hostling_failed_of_job ON hostling_failed USING btree (job_id);
CREATE INDEX hostling_key_expiry ON hostling_key USING btree (expires_at);
CREATE INDEX hostling_outcome_expiry ON hostling_outcome USING btree (expires_at);
CREATE INDEX hostling_run_delayed ON hostling_run USING btree (not_before) WHERE (not_before IS NOT NULL);
CREATE INDEX hostling_run_of_trigger ON hostling_run USING btree (trigger_id, id) WHERE (trigger_id IS NOT NULL);
CREATE INDEX hostling_trigger_due ON hostling_trigger USING btree (next_at, id);
