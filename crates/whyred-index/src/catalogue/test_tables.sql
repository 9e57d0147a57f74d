-- Test results, as the packets that `PackedTests` consists of. A packet is stored once, however many results have it.
CREATE TABLE test_packets (
    no     INTEGER PRIMARY KEY,
    digest BLOB NOT NULL UNIQUE
) STRICT;

-- The bytes of the packets. Small parts fill SQLite's pages, where a row of 3 KB would take 4 KB.
CREATE TABLE test_packet_parts (
    no    INTEGER PRIMARY KEY, -- the packet's number times 65,536, plus the part's position
    bytes BLOB NOT NULL
) STRICT;

-- The packets of each report's record, which are part of the truth, and those of each job, which are derived.
CREATE TABLE test_results (
    is_of_job INTEGER NOT NULL,
    owner     INTEGER NOT NULL, -- the number of the job or of the record
    position  INTEGER NOT NULL, -- 0 for the outcomes and durations, and from 1 for the pages of names
    packet    INTEGER NOT NULL,
    PRIMARY KEY (is_of_job, owner, position)
) STRICT, WITHOUT ROWID;
CREATE INDEX test_results_by_packet ON test_results (packet);
