-- What was received. These rows and the segments are the truth.
-- Each zstd frame has a checksum. A row's `checksum` is the CRC-32 of its texts, each followed by the byte 0xff.
CREATE TABLE records (
    no      INTEGER PRIMARY KEY AUTOINCREMENT, -- never that of a deleted one
    digest  BLOB NOT NULL UNIQUE,
    content BLOB NOT NULL,    -- a Record as JSON without its test results, in a zstd frame that refers to phrases.txt
    job     INTEGER NOT NULL, -- the number of its job's oldest record
    id      INTEGER,          -- the id that a job got when this record founded it
    stream  BLOB              -- the digest of its stream's name
) STRICT;
CREATE UNIQUE INDEX records_by_stream ON records (stream) WHERE stream IS NOT NULL;
CREATE INDEX records_by_job ON records (job);
CREATE UNIQUE INDEX records_by_id ON records (id) WHERE id IS NOT NULL;

CREATE TABLE run_facts (
    run      TEXT NOT NULL, -- the provider's id
    facts    TEXT NOT NULL, -- Facts as JSON
    checksum INTEGER NOT NULL,
    PRIMARY KEY (run, facts)
) STRICT, WITHOUT ROWID;

-- Key-value entries: where sources, alerts and comments have got to, the notices that wait for a webhook, and tokens.
CREATE TABLE marks (
    key      TEXT PRIMARY KEY,
    value    TEXT NOT NULL,
    checksum INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TABLE segments (
    id       INTEGER PRIMARY KEY,
    raw_size INTEGER NOT NULL,
    is_large INTEGER NOT NULL,
    slots    INTEGER NOT NULL, -- its chunks, including those that no row points to any more
    size     INTEGER NOT NULL, -- of its file and its index
    checksum INTEGER NOT NULL, -- the CRC-32 of all its bytes
    content  BLOB             -- a small write, until it is compacted; else the segment is a file
) STRICT;

CREATE TABLE chunks (
    no       INTEGER PRIMARY KEY,
    digest   BLOB NOT NULL UNIQUE,
    segment  INTEGER NOT NULL,
    slot     INTEGER NOT NULL,
    uses     INTEGER NOT NULL DEFAULT 0 -- the records that name it; none while its file is still being read
) STRICT;
CREATE INDEX chunks_by_segment ON chunks (segment, slot);
CREATE INDEX unused_chunks ON chunks (no) WHERE uses = 0;

CREATE TABLE saved_queries (
    name        TEXT PRIMARY KEY COLLATE NOCASE,
    query       TEXT NOT NULL,
    description TEXT,
    issue       TEXT,
    remedy      TEXT,
    alert       TEXT, -- an Alert as JSON
    checksum    INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

-- A row for each removal whose text may still be on disk.
CREATE TABLE purges (
    no      INTEGER PRIMARY KEY AUTOINCREMENT,
    erasure INTEGER NOT NULL, -- 1 to free the space, 2 to leave no trace
    jobs    BLOB              -- a roaring bitmap of the numbers of the removed records
) STRICT;

-- Derived from the records. job_tables.sql has the other derived tables.
CREATE TABLE keys (
    digest BLOB NOT NULL,
    record INTEGER NOT NULL,
    PRIMARY KEY (digest, record)
) STRICT, WITHOUT ROWID;

CREATE TABLE diagnoses (
    job     INTEGER PRIMARY KEY,
    content BLOB NOT NULL -- a Diagnosis as JSON, in a zstd frame that refers to phrases.txt
) STRICT;

-- The jobs that each job was compared with, even if it then had no diagnosis.
CREATE TABLE baselines (
    job      INTEGER NOT NULL,
    baseline INTEGER NOT NULL,
    PRIMARY KEY (job, baseline)
) STRICT, WITHOUT ROWID;
CREATE INDEX baselines_by_baseline ON baselines (baseline);

-- The jobs that have changed since diagnoses were last brought up to date.
CREATE TABLE stale (
    job        INTEGER PRIMARY KEY,
    generation INTEGER NOT NULL -- the one before the commit that changed it
) STRICT;
