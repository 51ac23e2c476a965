-- Times are microseconds since 1970, flags are 0 or 1, and TEXT is JSON.

CREATE TABLE hostling_meta (name {name} PRIMARY KEY, value {int} NOT NULL) {keyed};
INSERT INTO hostling_meta VALUES ('departures', 0);
{counters}

CREATE TABLE hostling_job (
    id {int} PRIMARY KEY,
    key {name} NOT NULL UNIQUE,
    job_group {name} NOT NULL,  -- empty if it has none
    handler {name},             -- null if programs declare it with its code
    paused {int} NOT NULL DEFAULT 0,
    settings TEXT NOT NULL,
    saved TEXT NOT NULL DEFAULT '{}',
    versions TEXT NOT NULL      -- what has been declared of it and its triggers
) {keyed};

-- The groups that are paused. The empty one stands for everything.
CREATE TABLE hostling_pause (job_group {name} PRIMARY KEY) {keyed};

CREATE TABLE hostling_trigger (
    id {int} PRIMARY KEY,
    job_id {int} NOT NULL,
    name {name} NOT NULL,
    timing TEXT NOT NULL,
    settings TEXT NOT NULL,
    declared {int} NOT NULL,
    paused {int} NOT NULL,
    anchor {int} NOT NULL,
    next_at {int},              -- null while it waits for its run
    previous_at {int},
    fired {int} NOT NULL,
    skipping {int} NOT NULL,    -- whether its last tick was skipped
    UNIQUE (job_id, name)
) {keyed};
CREATE INDEX hostling_trigger_due ON hostling_trigger (next_at, id);

-- Unfinished runs only. A lane says what a run waits for, or which node has it.
CREATE TABLE hostling_run (
    lane {int} NOT NULL,
    id {int} NOT NULL,
    job_id {int} NOT NULL,
    priority {int} NOT NULL,
    scheduled_at {int} NOT NULL,
    attempt {int} NOT NULL DEFAULT 1,
    crashes {int},              -- how many nodes died during this attempt
    interrupted {int},          -- 1 on request, 2 by the next tick
    not_before {int},
    claimed_at {int},
    trigger_id {int},           -- set if that trigger's later ticks mind this run
    trigger_name {name},
    recurs {int},               -- whether that trigger does
    data TEXT,
    PRIMARY KEY (lane, id)
) {keyed};
CREATE INDEX hostling_run_delayed ON hostling_run (not_before) WHERE not_before IS NOT NULL;
CREATE INDEX hostling_run_of_trigger ON hostling_run (trigger_id, id) WHERE trigger_id IS NOT NULL;

CREATE TABLE hostling_key (
    job_id {int} NOT NULL,
    key {name} NOT NULL,
    run_id {int} NOT NULL,
    expires_at {int} NOT NULL,
    PRIMARY KEY (job_id, key)
) {keyed};
CREATE INDEX hostling_key_expiry ON hostling_key (expires_at);

-- How runs ended, unless they succeeded.
CREATE TABLE hostling_outcome (
    run_id {int} PRIMARY KEY,
    outcome TEXT NOT NULL,
    expires_at {int} NOT NULL
) {keyed};
CREATE INDEX hostling_outcome_expiry ON hostling_outcome (expires_at);

CREATE TABLE hostling_failed (
    run_id {int} PRIMARY KEY,
    job_id {int} NOT NULL,
    priority {int} NOT NULL,
    expires_at {int},
    record TEXT NOT NULL,
    output TEXT NOT NULL,
    data TEXT
) {keyed};
CREATE INDEX hostling_failed_of_job ON hostling_failed (job_id);
CREATE INDEX hostling_failed_expiry ON hostling_failed (expires_at) WHERE expires_at IS NOT NULL;

-- A ring for each job, so it needs no pruning.
CREATE TABLE hostling_history (
    job_id {int} NOT NULL,
    slot {int} NOT NULL,
    number {int} NOT NULL,
    record TEXT NOT NULL,
    output TEXT NOT NULL,
    PRIMARY KEY (job_id, slot)
) {keyed};

CREATE TABLE hostling_tally (
    job_id {int} PRIMARY KEY,
    attempts {int} NOT NULL,
    succeeded {int} NOT NULL,
    failed {int} NOT NULL,
    skipped {int} NOT NULL
) {keyed};

-- Each node adds to rows of its own, so that none waits for another.
CREATE TABLE hostling_activity (
    minute {int} NOT NULL,
    node_id {int} NOT NULL,
    succeeded {int} NOT NULL,
    failed {int} NOT NULL,
    skipped {int} NOT NULL,
    PRIMARY KEY (minute, node_id)
) {keyed};

CREATE TABLE hostling_node (
    id {int} PRIMARY KEY,
    name {name} NOT NULL,
    started_at {int} NOT NULL,
    seen_at {int} NOT NULL,
    expires_at {int} NOT NULL,
    handlers TEXT NOT NULL
) {keyed};

CREATE TABLE hostling_declaration (
    node_id {int} NOT NULL,
    job_key {name} NOT NULL,
    digests TEXT NOT NULL,
    PRIMARY KEY (node_id, job_key)
) {keyed};

-- Singletons and cluster-wide throttles.
CREATE TABLE hostling_gate (
    name {name} PRIMARY KEY,
    token {int} NOT NULL DEFAULT 0,
    full_at {int} NOT NULL DEFAULT 0,  -- in nanoseconds
    next_node {int},                   -- a node that was refused, and is kept the next turn
    kept_until {int}
) {keyed};

CREATE TABLE hostling_hold (
    gate {name} NOT NULL,
    node_id {int} NOT NULL,
    number {int} NOT NULL,
    PRIMARY KEY (gate, node_id, number)
) {keyed};
