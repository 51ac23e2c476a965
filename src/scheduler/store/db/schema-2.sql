-- Every run is one row with a state, from its request until it succeeds or is cancelled or discarded.
--
-- Each table that schema 1's code writes changes its name or columns, so a process of that version
-- gets an error, even on a connection that it has open.
--
-- A queue that keeps up has almost no live rows, so all plans look alike to PostgreSQL, and it may read
-- an index from end to end for one of its later columns. `IS NOT NULL` keeps an index to the statements
-- that use that column.
--
-- See `versioned.rs` for the tables that have a `version`.

DROP INDEX hostling_run_delayed;
DROP INDEX hostling_run_of_trigger;
DROP INDEX hostling_outcome_expiry;
ALTER TABLE hostling_run RENAME TO hostling_run_1;
ALTER TABLE hostling_outcome RENAME TO hostling_outcome_1;

CREATE TABLE hostling_run (
    id {int} PRIMARY KEY {with_room},
    job_id {int} NOT NULL,
    -- 0 scheduled, 1 blocked, 2 ready, 3 fetched, 4 running, 5 failed, 6 ready in a partition
    state {int} NOT NULL,
    rank {int} NOT NULL,        -- 0 forced, 1 suspected of killing nodes, or the priority plus 2
    priority {int} NOT NULL,
    scheduled_at {int} NOT NULL,
    attempt {int} NOT NULL DEFAULT 1,
    crashes {int},              -- how many nodes died during this attempt
    cancellation {int},         -- 1 by a caller, 2 by the next tick
    trigger_name {name},
    recurs {int},               -- whether that trigger does
    series {int},               -- that trigger's id, until the run ends, if its runs take turns
    due_at {int},               -- while it is scheduled
    node_id {int},              -- while it is fetched or running
    epoch {int},                -- of its job, when it was claimed; see `epoch.rs`
    started_at {int},
    ended_at {int},             -- once it has failed
    expires_at {int},           -- for a failed tick of a trigger that recurs
    recorded {int},             -- how many of its attempts have had rows in hostling_attempt
    recorded_size {int},        -- of their errors and output
    begun {int},                -- whether an attempt has ended
    follows {int},              -- whether it has rows in hostling_dependency
    done {int},                 -- with the next, what its attempt has reported; -1 for nothing
    total {int},
    requested_at {int},         -- of its first request, if it has a unique key
    size {int},                 -- of its data, here or in hostling_data
    partition_key {name},
    unique_key {name},
    outcome TEXT,               -- once it has failed
    data TEXT                   -- an object, or an array of the data and the meta
) {numbered};

-- The runs that have succeeded or been cancelled, while retention keeps them. Neighbours of one job
-- that ended alike in one transaction share a row. Its lists end with the run `last_id`.
CREATE TABLE hostling_finished (
    last_id {int} PRIMARY KEY,
    first_id {int} NOT NULL,
    job_id {int} NOT NULL,
    ended_at {int} NOT NULL,
    bytes {int} NOT NULL,       -- of their data, errors, output and values
    outcome TEXT,               -- null for a success
    partitions TEXT,            -- a line for each run, unless none has one
    records TEXT NOT NULL,
    data TEXT                   -- a line for each run
) {uncompressed};

-- Steps, checkpoints and results.
CREATE TABLE hostling_value (
    run_id {int} NOT NULL,
    kind {int} NOT NULL,        -- 0 a step, 1 the checkpoint, 2 the result
    name {name} NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (run_id, kind, name)
) {numbered};

-- That one run comes after another. It keeps the earlier run until the later has left hostling_run.
CREATE TABLE hostling_dependency (
    earlier {int} NOT NULL,
    later {int} NOT NULL,
    need {int} NOT NULL,        -- 0 a success, 1 any ending
    gives_result {int} NOT NULL,
    has_ended {int},            -- whether the earlier run has, though it may have been retried since
    state {int} NOT NULL,       -- 0 to be judged, 1 pending, 2 held by a failure, 3 met
    marked_at {int},            -- while it is to be judged
    PRIMARY KEY (earlier, later)
) {keyed};
CREATE INDEX hostling_dependency_marked ON hostling_dependency (marked_at, later)
    WHERE marked_at IS NOT NULL;
CREATE INDEX hostling_dependency_later ON hostling_dependency (later, state, earlier) WHERE later IS NOT NULL;

-- The queue in which partitions wait for their turns. See `turn.rs`.
CREATE TABLE hostling_turn (
    job_id {int} NOT NULL,
    rank {int} NOT NULL,
    starts TEXT NOT NULL,       -- each rank in which it has ready runs, with where they begin
    at {int},
    waiting_since {int},        -- if the ending of one of its runs is to give it a turn sooner
    full_at {int},              -- in nanoseconds, as is the next
    held_until {int},
    until {int} NOT NULL,       -- no earlier than `at` and those two
    partition_key {name} NOT NULL
) {numbered};
CREATE INDEX hostling_turn_order ON hostling_turn (job_id, rank, at) WHERE at IS NOT NULL;
CREATE INDEX hostling_turn_owner ON hostling_turn (partition_key, job_id, until);

-- See `unique.rs`.
CREATE TABLE hostling_unique_lock (
    job_id {int} NOT NULL,
    key {name} NOT NULL,
    expires_at {int} NOT NULL,
    PRIMARY KEY (job_id, key)
) {keyed};
CREATE INDEX hostling_unique_lock_expiry ON hostling_unique_lock (expires_at);

CREATE TABLE hostling_unique (
    job_id {int} NOT NULL,
    key {name} NOT NULL,
    version {int} NOT NULL,
    runs TEXT NOT NULL,         -- the ids of its runs that may be unfinished
    request TEXT,               -- one that a user's transaction has left for a node to apply
    marked_at {int},            -- when it did
    PRIMARY KEY (job_id, key, version)
) {keyed};
CREATE INDEX hostling_unique_marked ON hostling_unique (marked_at) WHERE marked_at IS NOT NULL;

-- Data of over 512 bytes, which is then not written again each time its run moves.
CREATE TABLE hostling_data (run_id {int} PRIMARY KEY, data TEXT NOT NULL) {numbered};

-- A ring for each run.
CREATE TABLE hostling_attempt (
    run_id {int} NOT NULL,
    slot {int} NOT NULL,
    number {int} NOT NULL,
    record TEXT NOT NULL,
    output TEXT NOT NULL,
    PRIMARY KEY (run_id, slot)
) {keyed};

-- How runs ended that are no longer kept. Neighbours that ended alike share a row.
CREATE TABLE hostling_outcome (
    last_id {int} PRIMARY KEY,
    first_id {int} NOT NULL,
    outcome TEXT,               -- null for a success
    expires_at {int} NOT NULL
) {numbered};

INSERT INTO hostling_run (id, job_id, state, rank, priority, scheduled_at, attempt, crashes,
    cancellation, trigger_name, recurs, series, due_at, node_id, epoch, started_at, size, data)
SELECT id, job_id,
    CASE lane / 1000000000000000 WHEN 11 THEN 0 WHEN 12 THEN 1 WHEN 13 THEN 4 ELSE 2 END,
    CASE WHEN crashes >= 3 THEN 1 ELSE priority + 2 END,
    priority, scheduled_at, attempt, crashes, interrupted, trigger_name, recurs, trigger_id,
    not_before, CASE WHEN lane >= 13000000000000000 THEN lane - 13000000000000000 END, 0, claimed_at,
    octet_length(data),
    CASE WHEN octet_length(data) <= 512 THEN data END
FROM hostling_run_1;

-- What only its record says of a failed run is filled in afterwards.
INSERT INTO hostling_run (id, job_id, state, rank, priority, scheduled_at, recurs, expires_at,
    recorded, outcome, size, data)
SELECT run_id, job_id, 5, priority + 2, priority, 0, CASE WHEN expires_at > 0 THEN 1 ELSE 0 END,
    expires_at, 1, '{"status":"failed","error":"its record cannot be read"}',
    octet_length(data),
    CASE WHEN octet_length(data) <= 512 THEN data END
FROM hostling_failed;

INSERT INTO hostling_attempt SELECT run_id, 1, 1, record, output FROM hostling_failed;
INSERT INTO hostling_data SELECT id, data FROM hostling_run_1 WHERE octet_length(data) > 512;
INSERT INTO hostling_data SELECT run_id, data FROM hostling_failed WHERE octet_length(data) > 512;

INSERT INTO hostling_outcome SELECT run_id, run_id, outcome, expires_at FROM hostling_outcome_1
WHERE (SELECT id FROM hostling_run WHERE id = run_id) IS NULL;

-- Schema 1 kept no trace of a success, but a duplicate request must still be told of one.
INSERT INTO hostling_outcome (last_id, first_id, expires_at)
SELECT run_id, run_id, expires_at + 259200000000 FROM hostling_key
WHERE (SELECT id FROM hostling_run WHERE id = run_id) IS NULL
ON CONFLICT DO NOTHING;

DROP TABLE hostling_run_1;
DROP TABLE hostling_outcome_1;
DROP TABLE hostling_failed;

CREATE INDEX hostling_run_queue ON hostling_run (state, job_id, rank, id) WHERE state NOT IN (3, 4);
CREATE INDEX hostling_run_claimed ON hostling_run (job_id, epoch) WHERE state IN (3, 4);
CREATE INDEX hostling_run_due ON hostling_run (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX hostling_run_series ON hostling_run (series, id) WHERE series IS NOT NULL;
CREATE INDEX hostling_run_cancelled ON hostling_run (node_id)
    WHERE cancellation IS NOT NULL AND node_id IS NOT NULL;
CREATE INDEX hostling_run_turn ON hostling_run (job_id, partition_key, rank, id) WHERE state + 0 = 6;
CREATE INDEX hostling_run_partition ON hostling_run (partition_key, job_id, id)
    WHERE partition_key IS NOT NULL AND state NOT IN (3, 4);
CREATE INDEX hostling_finished_age ON hostling_finished (ended_at, last_id);
CREATE INDEX hostling_run_expiry ON hostling_run (expires_at) WHERE expires_at IS NOT NULL;
CREATE INDEX hostling_outcome_expiry ON hostling_outcome (expires_at);

-- What each transaction has left for the nodes to act on. See `change_log.rs`.
CREATE TABLE hostling_change_log (
    tx {int} NOT NULL,
    job_id {int} NOT NULL,      -- with the next, a queue; or the subject and kind of a hostling_total
    rank {int} NOT NULL,
    first {int} NOT NULL,
    runs {int} NOT NULL,
    bound {int} NOT NULL DEFAULT 9223372036854775807  -- ends the range that `first` begins
) {numbered};
CREATE INDEX hostling_change_log_order ON hostling_change_log (tx);

{replica_identities}

-- What the log comes to. See `summary.rs`.
CREATE TABLE hostling_total (
    kind {int} NOT NULL,        -- -1 a job's unfinished runs; -2 to -4 a minute's successes, failures and skips
    subject {int} NOT NULL,     -- the job or the minute
    total {int} NOT NULL,
    PRIMARY KEY (kind, subject)
) {keyed};
INSERT INTO hostling_total
SELECT -1, job_id, count(*) FROM hostling_run WHERE state < 5 GROUP BY job_id
UNION ALL SELECT -2, minute, sum(succeeded) FROM hostling_activity GROUP BY minute
UNION ALL SELECT -3, minute, sum(failed) FROM hostling_activity GROUP BY minute
UNION ALL SELECT -4, minute, sum(skipped) FROM hostling_activity GROUP BY minute;
DROP TABLE hostling_activity;

CREATE TABLE hostling_queue (
    job_id {int} NOT NULL,
    rank {int} NOT NULL,
    first {int} NOT NULL,
    bound {int} NOT NULL,
    PRIMARY KEY (job_id, rank, first)
) {keyed};
INSERT INTO hostling_queue
SELECT job_id, rank, min(id), 9223372036854775807 FROM hostling_run WHERE state = 2 GROUP BY job_id, rank;

-- The transactions that the summary has yet to take in, as that server numbers them.
CREATE TABLE hostling_unread (low {int} PRIMARY KEY, high {int} NOT NULL, server {int} NOT NULL) {keyed};
INSERT INTO hostling_unread VALUES (0, 9223372036854775807, 0);
-- This row is only locked.
INSERT INTO hostling_meta VALUES ('summary', 0);

-- A row for each batch of a job's attempts. No row is ever updated, so the last is quick to find
-- even while an old snapshot keeps every dead one.
CREATE TABLE hostling_batch (
    job_id {int} NOT NULL,
    attempts {int} NOT NULL,    -- these three are the job's totals, up to and with the batch
    succeeded {int} NOT NULL,
    failed {int} NOT NULL,
    records TEXT NOT NULL,      -- of its last 100 attempts, newest first
    outputs TEXT NOT NULL,
    succeeded_at {int},
    PRIMARY KEY (job_id, attempts)
) {keyed};
-- `succeeded_at` is filled in afterwards.
INSERT INTO hostling_batch
SELECT entry.job_id, number, succeeded, failed, '[' || record || ']', '[' || output || ']', NULL
FROM hostling_history AS entry JOIN hostling_tally AS tally ON tally.job_id = entry.job_id;

-- What changes of a job as its runs go by. See `job_state.rs`.
CREATE TABLE hostling_job_state (
    job_id {int} NOT NULL,
    version {int} NOT NULL,
    epoch {int} NOT NULL DEFAULT 0,
    skipped {int} NOT NULL DEFAULT 0,
    saved TEXT NOT NULL DEFAULT '{}',
    PRIMARY KEY (job_id, version)
) {keyed};
INSERT INTO hostling_job_state
SELECT id, 0, 0, coalesce((SELECT skipped FROM hostling_tally WHERE job_id = id), 0), saved FROM hostling_job;
ALTER TABLE hostling_job DROP COLUMN saved;
ALTER TABLE hostling_job RENAME COLUMN versions TO part_versions;
DROP TABLE hostling_history;
DROP TABLE hostling_tally;

-- `paused_until` is the greatest integer during a pause, and afterwards the time of its end.
ALTER TABLE hostling_job RENAME COLUMN paused TO paused_until;
UPDATE hostling_job SET paused_until = 9223372036854775807 WHERE paused_until <> 0;

-- A trigger has one row, which its job's lock sees to. See `trigger.rs` for `first_run`.
DROP INDEX hostling_trigger_due;
ALTER TABLE hostling_trigger RENAME TO hostling_trigger_1;
CREATE TABLE hostling_trigger (
    id {int} NOT NULL,
    version {int} NOT NULL,
    job_id {int} NOT NULL,
    name {name} NOT NULL,
    timing TEXT NOT NULL,
    settings TEXT NOT NULL,
    declared {int} NOT NULL,
    paused_until {int} NOT NULL,
    anchor {int} NOT NULL,
    next_at {int},              -- null while it waits for its run
    previous_at {int},
    fired {int} NOT NULL,
    skipping {int} NOT NULL,    -- whether its last tick was skipped
    first_run {int},
    system_zone TEXT,           -- what every node takes that to be, if the timing names no zone
    armed_at {int} NOT NULL,
    provisional_at {int},       -- its first tick by a client's zone, until a node gives it one
    PRIMARY KEY (id, version)
) {keyed};
INSERT INTO hostling_trigger
SELECT id, 0, job_id, name, timing, settings, declared,
    CASE WHEN paused = 0 THEN 0 ELSE 9223372036854775807 END, anchor, next_at, previous_at, fired, skipping,
    NULL, NULL, 0, NULL
FROM hostling_trigger_1;
DROP TABLE hostling_trigger_1;
CREATE INDEX hostling_trigger_due ON hostling_trigger (next_at, id) WHERE next_at IS NOT NULL;
CREATE INDEX hostling_trigger_name ON hostling_trigger (job_id, name);

-- The groups that are or were paused. The empty one stands for everything.
CREATE TABLE hostling_group (name {name} PRIMARY KEY, paused_until {int} NOT NULL) {keyed};
INSERT INTO hostling_group SELECT job_group, 9223372036854775807 FROM hostling_pause;
DROP TABLE hostling_pause;

-- For a node whose jobs await runs: what they hold and need, as JSON.
CREATE TABLE hostling_waiters (node_id {int} PRIMARY KEY, fresh_until {int} NOT NULL, waiters TEXT NOT NULL);

-- The nodes that others have taken for dead, as they were last seen.
CREATE TABLE hostling_dead_node (
    id {int} PRIMARY KEY,
    name {name} NOT NULL,
    started_at {int} NOT NULL,
    renewed_at {int} NOT NULL,
    runs {int} NOT NULL
) {keyed};

-- The members of each `ExpiringSet`.
CREATE TABLE hostling_member (
    set_name {name} NOT NULL,
    member {name} NOT NULL,
    expires_at {int} NOT NULL,
    PRIMARY KEY (set_name, member)
) {keyed};

-- See `gate.rs`.
CREATE TABLE hostling_gate_state (
    name {name} NOT NULL,
    version {int} NOT NULL,
    state TEXT NOT NULL,
    PRIMARY KEY (name, version)
) {keyed};
INSERT INTO hostling_gate_state
SELECT name, 0, '{"token":' || token || ',"full_at":' || full_at || '}' FROM hostling_gate;
DROP TABLE hostling_gate;
DROP TABLE hostling_hold;
CREATE TABLE hostling_gate (name {name} PRIMARY KEY) {keyed};

-- Every node is dead, and the runs that they had are taken over as usual.
DELETE FROM hostling_node;
DELETE FROM hostling_declaration;
ALTER TABLE hostling_node DROP COLUMN seen_at;
ALTER TABLE hostling_node DROP COLUMN expires_at;
CREATE TABLE hostling_lease (
    node_id {int} NOT NULL,
    version {int} NOT NULL,
    renewed_at {int} NOT NULL,
    expires_at {int} NOT NULL,
    PRIMARY KEY (node_id, version)
) {keyed};
