//! A segment's tantivy index: one document per block, holding the distinct byte trigrams of its folded text.

use std::path::Path;
use std::sync::mpsc;
use std::{fs, thread};

use roaring::RoaringBitmap;
use tantivy::directory::MmapDirectory;
use tantivy::query::{AllQuery, BooleanQuery, EnableScoring, Query, TermQuery};
use tantivy::schema::{Field, INDEXED, IndexRecordOption, Schema};
use tantivy::{Index, ReloadPolicy, Searcher, TantivyDocument, TantivyError, Term};
use whyred_model::fold_into;
use whyred_query::Needs;
use whyred_store::{Result, Segment, StoreError};

const FIELD_NAME: &str = "trigram";
const TABLE_BUDGET: usize = 16 << 20;
const DOCUMENTS_AHEAD: usize = 8;
/// More than this many of one text narrow nothing further.
const MAX_TRIGRAMS: usize = 64;
const MAX_TEXTS: usize = 64;

pub(crate) struct TrigramIndex {
    searcher: Searcher,
    field: Field,
}

impl TrigramIndex {
    /// Replaces whatever is in `folder`.
    pub(crate) fn build(folder: &Path, segment: &Segment) -> Result<Self> {
        if folder.exists() {
            fs::remove_dir_all(folder)?;
        }
        fs::create_dir(folder)?;
        let mut schema = Schema::builder();
        let field = schema.add_u64_field(FIELD_NAME, INDEXED);
        let directory = MmapDirectory::open(folder).map_err(|error| fault(error.into()))?;
        // With a single segment, a document's id is its block's number.
        let mut writer = Index::builder()
            .schema(schema.build())
            .single_segment_index_writer(directory, TABLE_BUDGET)
            .map_err(fault)?;
        thread::scope(|scope| {
            let (sender, documents) = mpsc::sync_channel(DOCUMENTS_AHEAD);
            scope.spawn(move || {
                let (mut folded, mut distinct) = (Vec::new(), DistinctTrigrams::new());
                let mut document = |block| -> Result<TantivyDocument> {
                    fold_into(&segment.read_block(block)?, &mut folded);
                    let mut document = TantivyDocument::new();
                    distinct.of(&folded).iter().for_each(|&trigram| document.add_u64(field, trigram.into()));
                    Ok(document)
                };
                // Sending only fails once the indexing has, which reports it.
                _ = (0..segment.block_count()).try_for_each(|block| sender.send(document(block)).map_err(drop));
            });
            documents.into_iter().try_for_each(|document| writer.add_document(document?).map_err(fault))
        })?;
        writer.finalize().map_err(fault)?;
        Self::open(folder, segment)
    }

    pub(crate) fn open(folder: &Path, segment: &Segment) -> Result<Self> {
        let index = Index::open_in_dir(folder).map_err(fault)?;
        if !index.validate_checksum().map_err(fault)?.is_empty() {
            return Err(StoreError::Damaged("the index fails its checksum".to_owned()));
        }
        let field = index.schema().get_field(FIELD_NAME).map_err(fault)?;
        let searcher = index.reader_builder().reload_policy(ReloadPolicy::Manual).try_into().map_err(fault)?.searcher();
        if searcher.segment_readers().len() != 1 || searcher.num_docs() != u64::from(segment.block_count()) {
            return Err(StoreError::Damaged("the index does not cover its segment".to_owned()));
        }
        Ok(Self { searcher, field })
    }

    pub(crate) fn candidates(&self, needs: &Needs) -> Result<RoaringBitmap> {
        let weight = self.query(needs).weight(EnableScoring::disabled_from_searcher(&self.searcher)).map_err(fault)?;
        let mut blocks = RoaringBitmap::new();
        weight
            .for_each_no_score(self.searcher.segment_reader(0), &mut |documents| blocks.extend(documents))
            .map_err(fault)?;
        Ok(blocks)
    }

    fn query(&self, needs: &Needs) -> Box<dyn Query> {
        let parts: Vec<Box<dyn Query>> = match needs {
            Needs::Any(options) => {
                return Box::new(BooleanQuery::union(options.iter().map(|option| self.query(option)).collect()));
            }
            Needs::All(parts) => parts.iter().take(MAX_TEXTS).map(|part| self.query(part)).collect(),
            Needs::Text(text) => {
                let term = |bytes: &[u8]| {
                    Term::from_field_u64(self.field, u32::from_be_bytes([0, bytes[0], bytes[1], bytes[2]]).into())
                };
                let trigrams = text.windows(3).step_by(text.len() / MAX_TRIGRAMS + 1);
                trigrams
                    .map(|bytes| Box::new(TermQuery::new(term(bytes), IndexRecordOption::Basic)) as Box<dyn Query>)
                    .collect()
            }
        };
        if parts.is_empty() { Box::new(AllQuery) } else { Box::new(BooleanQuery::intersection(parts)) }
    }
}

fn fault(error: TantivyError) -> StoreError {
    match error {
        TantivyError::IoError(error) => std::io::Error::new(error.kind(), error).into(),
        other => StoreError::Failed(format!("trigram index: {other}")),
    }
}

struct DistinctTrigrams {
    /// A bit for each possible trigram; all clear between calls.
    seen: Vec<u64>,
    found: Vec<u32>,
}

impl DistinctTrigrams {
    fn new() -> Self {
        Self { seen: vec![0; 1 << 18], found: Vec::new() }
    }

    /// Those that lie within a line.
    fn of(&mut self, text: &[u8]) -> &[u32] {
        self.found.resize(text.len() + 1, 0);
        let (mut trigram, mut count) = (u32::from(b'\n') * 0x01_0101, 0);
        // No branch here: whether a trigram is new cannot be predicted.
        for &byte in text {
            trigram = (trigram << 8 | u32::from(byte)) & 0xff_ffff;
            let (word, bit) = (&mut self.seen[trigram as usize >> 6], 1 << (trigram & 63));
            self.found[count] = trigram;
            count += usize::from(*word & bit == 0);
            *word |= bit;
        }
        self.found.truncate(count);
        self.found.iter().for_each(|&trigram| self.seen[trigram as usize >> 6] = 0);
        self.found.retain(|trigram| !trigram.to_be_bytes().contains(&b'\n'));
        &self.found
    }
}
