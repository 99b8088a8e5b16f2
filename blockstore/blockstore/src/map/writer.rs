//! Writing a block map from runs in address order.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::FileExt;

use super::{BODY_BYTES, FORMAT, KEY_BYTES, PAGE_BYTES, RUN_BYTES, Run, page_checksum};
use crate::ManifestId;

pub(crate) struct MapWriter<'a> {
    output: BufWriter<&'a File>,
    id: ManifestId,
    runs: u64,
    /// The last run, held back because the next may extend it.
    open_run: Option<Run>,
    page: Vec<u8>,
    next_page: u64,
    /// The first key of each finished page of the current level.
    keys: Vec<u8>,
}

impl<'a> MapWriter<'a> {
    pub(crate) fn new(file: &'a File, id: ManifestId) -> io::Result<Self> {
        let mut output = BufWriter::with_capacity(256 << 10, file);
        output.write_all(&[0; PAGE_BYTES])?;
        Ok(Self { output, id, runs: 0, open_run: None, page: Vec::new(), next_page: 1, keys: Vec::new() })
    }

    pub(crate) fn push(&mut self, run: Run) -> io::Result<()> {
        if self.open_run.as_mut().is_some_and(|open| open.extend(run)) {
            return Ok(());
        }
        self.close_run()?;
        self.open_run = Some(run);
        Ok(())
    }

    pub(crate) fn finish(mut self, disk_len: u64, pack_list: u64) -> io::Result<()> {
        self.close_run()?;
        self.close_page()?;
        while self.keys.len() > KEY_BYTES {
            for key in std::mem::take(&mut self.keys).chunks(KEY_BYTES) {
                self.append(key)?;
            }
            self.close_page()?;
        }
        self.output.flush()?;

        let mut header = FORMAT.preamble();
        header.extend(self.id.0);
        header.extend(disk_len.to_le_bytes());
        header.extend(self.runs.to_le_bytes());
        header.extend(pack_list.to_le_bytes());
        header.extend(page_checksum(self.id, 0, &header));
        self.output.get_ref().write_all_at(&header, 0)
    }

    fn close_run(&mut self) -> io::Result<()> {
        let Some(run) = self.open_run.take() else { return Ok(()) };
        let mut record = [0; RUN_BYTES];
        record[..4].copy_from_slice(&run.first_block.to_le_bytes());
        record[4..6].copy_from_slice(&[run.blocks, run.slot]);
        record[6..].copy_from_slice(&run.frame.encode());
        self.runs += 1;
        self.append(&record)
    }

    fn append(&mut self, record: &[u8]) -> io::Result<()> {
        if self.page.len() + record.len() > BODY_BYTES {
            self.close_page()?;
        }
        self.page.extend_from_slice(record);
        Ok(())
    }

    fn close_page(&mut self) -> io::Result<()> {
        if self.page.is_empty() {
            return Ok(());
        }
        self.keys.extend_from_slice(&self.page[..KEY_BYTES]);
        self.page.resize(BODY_BYTES, 0);
        self.output.write_all(&self.page)?;
        self.output.write_all(&page_checksum(self.id, self.next_page, &self.page))?;
        self.page.clear();
        self.next_page += 1;
        Ok(())
    }
}

impl Run {
    /// Takes in `next` if it follows this run both on the disk and in the frame.
    pub(crate) fn extend(&mut self, next: Run) -> bool {
        let follows = self.frame == next.frame
            && self.range().end == next.range().start
            && self.slot + self.blocks == next.slot;
        if follows {
            self.blocks += next.blocks;
        }
        follows
    }
}
