-- Test results and lists of versions, as packets. A packet is stored once, however many jobs have it.
CREATE TABLE packets (
    no     INTEGER PRIMARY KEY,
    digest BLOB NOT NULL UNIQUE
) STRICT;

-- The bytes of the packets. Small parts fill SQLite's pages, where a row of 3 KB would take 4 KB.
CREATE TABLE packet_parts (
    no    INTEGER PRIMARY KEY, -- the packet's number times 65,536, plus the part's position
    bytes BLOB NOT NULL
) STRICT;

-- The packets of each report's record, which are part of the truth, and those of each job, which are derived.
CREATE TABLE packet_uses (
    kind     INTEGER NOT NULL, -- 0 for a record's test results, 1 for a job's, and 2 for a job's versions
    owner    INTEGER NOT NULL, -- the number of the job or of the record
    position INTEGER NOT NULL, -- test results have their outcomes at 0, and their pages of names from 1
    packet   INTEGER NOT NULL,
    PRIMARY KEY (kind, owner, position)
) STRICT, WITHOUT ROWID;
CREATE INDEX packet_uses_by_packet ON packet_uses (packet);
