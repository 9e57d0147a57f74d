//! What an aggregation asks of a job index, and the buckets that it gets back.

/// A property by which jobs are sorted into buckets.
#[derive(Clone, Debug)]
pub enum BucketKey {
    /// A job is in the bucket of each of its values in this column, or else in the bucket of no value.
    Column(String),
    /// A job is in the bucket of the period in which it started. The key is the period's start, as a decimal number.
    /// Both fields are in microseconds, and one period starts `offset` after the beginning of 1970.
    Period { length: i64, offset: i64 },
}

/// Asks for jobs to be sorted into buckets.
#[derive(Clone, Copy)]
pub struct Aggregation<'a> {
    /// With no keys there is exactly one bucket, even if it is empty. Otherwise no bucket is empty.
    pub keys: &'a [BucketKey],
    /// False if only the keys and the counts are wanted.
    pub has_statistics: bool,
    /// The most buckets that the caller has a use for.
    pub most: usize,
}

impl<'a> Aggregation<'a> {
    /// Asks for the key and the count of every bucket.
    pub fn counting(keys: &'a [BucketKey]) -> Self {
        Self { keys, has_statistics: false, most: usize::MAX }
    }
}

/// The jobs that share a value for each key of an [`Aggregation`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Bucket {
    pub key: Vec<Option<String>>,
    pub count: u64,
    pub statistics: Statistics,
}

/// Sums and extremes over the jobs of a bucket.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Statistics {
    /// The exact number of distinct runs.
    pub runs: u64,
    /// The starts of the first and of the last job, in microseconds since 1970.
    pub span: Option<(i64, i64)>,
    pub log_lines: u64,
    pub log_bytes: u64,
    /// The sum of the durations that are known, in seconds.
    pub seconds: u64,
}
