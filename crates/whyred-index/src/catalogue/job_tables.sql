-- One row for each job, derived from its records. The job index is built from these rows.
CREATE TABLE jobs (
    no           INTEGER PRIMARY KEY,
    id           INTEGER NOT NULL,
    run_id       INTEGER NOT NULL,
    created      INTEGER NOT NULL, -- microseconds since 1970
    duration     INTEGER,
    log_lines    INTEGER NOT NULL,
    log_bytes    INTEGER NOT NULL,
    changed      INTEGER NOT NULL, -- the first generation in which the job was as it is now
    chunks       BLOB NOT NULL,    -- chunk numbers of four bytes each, lowest byte first
    conclusion   TEXT NOT NULL,
    repo         INTEGER NOT NULL, -- the id of its repository's timeline
    provider_run TEXT              -- the provider's id of its run
) STRICT;
CREATE INDEX jobs_by_change ON jobs (changed);
CREATE INDEX jobs_by_run ON jobs (run_id, repo, created);
CREATE INDEX jobs_by_provider_run ON jobs (provider_run) WHERE provider_run IS NOT NULL;

-- The jobs whose logs have each chunk, which leads a search from matching text to jobs.
CREATE TABLE chunk_owners (
    chunk INTEGER NOT NULL,
    job   INTEGER NOT NULL,
    PRIMARY KEY (chunk, job)
) STRICT, WITHOUT ROWID;
CREATE INDEX chunk_owners_by_job ON chunk_owners (job);

-- The jobs that were deleted or merged into others, until the job index has caught up with that.
CREATE TABLE departed (
    job     INTEGER PRIMARY KEY,
    changed INTEGER NOT NULL
) STRICT;

-- The triggers below keep the next two tables and `state.runs`, so that counting reads no job.
CREATE TABLE totals (
    conclusion TEXT PRIMARY KEY,
    jobs       INTEGER NOT NULL,
    log_lines  INTEGER NOT NULL,
    log_bytes  INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TABLE runs (
    run_id  INTEGER NOT NULL,
    repo    INTEGER NOT NULL,
    created INTEGER NOT NULL, -- when its first job started
    PRIMARY KEY (run_id, repo)
) STRICT, WITHOUT ROWID;
CREATE INDEX runs_by_repo ON runs (repo, created);

-- This table has one row.
CREATE TABLE state (
    generation   INTEGER NOT NULL, -- rises with each commit that changes what a search sees
    forgotten    INTEGER NOT NULL, -- `departed` has lost its rows up to this generation
    runs         INTEGER NOT NULL, -- the number of distinct run ids
    needs_vacuum INTEGER NOT NULL  -- 1 while pages that format 1 wrote may hold bits of removed rows
) STRICT;
INSERT INTO state VALUES (0, 0, 0, 0);

CREATE TRIGGER job_added AFTER INSERT ON jobs BEGIN
    INSERT INTO totals VALUES (new.conclusion, 1, new.log_lines, new.log_bytes) ON CONFLICT DO UPDATE
        SET jobs = jobs + 1, log_lines = log_lines + new.log_lines, log_bytes = log_bytes + new.log_bytes;
    UPDATE state SET runs = runs + 1 WHERE NOT EXISTS (SELECT 1 FROM runs WHERE run_id = new.run_id);
    INSERT INTO runs VALUES (new.run_id, new.repo, new.created) ON CONFLICT DO UPDATE
        SET created = new.created WHERE new.created < created;
END;

CREATE TRIGGER job_removed AFTER DELETE ON jobs BEGIN
    UPDATE totals SET jobs = jobs - 1, log_lines = log_lines - old.log_lines, log_bytes = log_bytes - old.log_bytes
        WHERE conclusion = old.conclusion;
    DELETE FROM runs WHERE run_id = old.run_id AND repo = old.repo AND created = old.created;
    INSERT OR IGNORE INTO runs SELECT run_id, repo, created FROM jobs
        WHERE run_id = old.run_id AND repo = old.repo ORDER BY created LIMIT 1;
    UPDATE state SET runs = runs - 1 WHERE NOT EXISTS (SELECT 1 FROM runs WHERE run_id = old.run_id);
END;
