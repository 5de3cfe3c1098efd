//! A shard's newest tasks, which all of its lanes and receivers share.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;

use super::{Page, Read};
use crate::{BoxError, Task};

pub(super) const PAGE_TASKS: usize = 1024;
pub(super) const PAGE_BYTES: usize = 1 << 20;

/// Holds every task of one unbroken range of ids.
pub struct ReadBuffer {
    tasks: VecDeque<Arc<Task>>,
    start: i64,
    end: i64,
    bytes: usize,
    max_bytes: usize,
}

impl ReadBuffer {
    /// Makes an empty buffer. Past `max_bytes`, the oldest tasks make room.
    pub fn new(max_bytes: usize) -> Self {
        Self { tasks: VecDeque::new(), start: 0, end: 0, bytes: 0, max_bytes }
    }

    /// Returns the page, or else what to read from the log in its place.
    pub fn get(&self, read: &Read) -> Result<Page, Read> {
        if read.from < self.start {
            return Err(read.clone());
        }
        if read.from >= self.end {
            // A whole page of every namespace is read, so that the other lanes find it here.
            return Err(Read {
                from: read.from,
                namespace_id: None,
                max_tasks: PAGE_TASKS,
                max_bytes: PAGE_BYTES,
            });
        }

        let first = self.tasks.partition_point(|task| task.id < read.from);
        let wanted = self.tasks.range(first..).filter(|task| read.wants(task));
        let Ok(page) = read.page(wanted.cloned().map(Ok::<_, Infallible>), self.end);
        Ok(page)
    }

    /// Checks what the log returned, and keeps it if it is newer than what is here.
    pub fn put(&mut self, read: &Read, page: &Page) -> Result<(), BoxError> {
        read.check(page)?;
        if read.namespace_id.is_some() || page.end <= self.end {
            return Ok(());
        }

        if read.from > self.end {
            // The range must have no gap, so it starts again at this page.
            *self = Self { start: read.from, end: read.from, ..Self::new(self.max_bytes) };
        }
        for task in page.tasks.iter().filter(|task| task.id >= self.end) {
            self.bytes += task.size_bytes();
            self.tasks.push_back(task.clone());
        }
        self.end = page.end;

        while self.bytes > self.max_bytes
            && let Some(oldest) = self.tasks.pop_front()
        {
            self.bytes -= oldest.size_bytes();
            self.start = oldest.id + 1;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn from(from: i64) -> Read {
        Read { from, namespace_id: None, max_tasks: 100, max_bytes: PAGE_BYTES }
    }

    fn page(ids: &[i64], end: i64) -> Page {
        Page { tasks: ids.iter().map(|&id| Arc::new(Task::new(id, "a", "", ""))).collect(), end }
    }

    fn ids(buffer: &ReadBuffer, first: i64) -> Option<Vec<i64>> {
        Some(buffer.get(&from(first)).ok()?.tasks.iter().map(|task| task.id).collect())
    }

    #[test]
    fn it_extends_at_its_end_restarts_above_and_evicts_the_oldest() {
        let mut buffer = ReadBuffer::new(3 * Task::new(0, "a", "", "").size_bytes());
        buffer.put(&from(10), &page(&[11, 15], 20)).unwrap();
        buffer.put(&from(15), &page(&[15, 21], 30)).unwrap();
        buffer.put(&from(1), &page(&[2], 5)).unwrap();
        assert_eq!([9, 10, 30].map(|first| ids(&buffer, first)), [None, Some(vec![11, 15, 21]), None]);

        buffer.put(&from(30), &page(&[30], 31)).unwrap();
        assert_eq!([11, 12].map(|first| ids(&buffer, first)), [None, Some(vec![15, 21, 30])]);

        buffer.put(&from(50), &page(&[], 60)).unwrap();
        assert_eq!([30, 49, 50].map(|first| ids(&buffer, first)), [None, None, Some(vec![])]);
    }

    #[test]
    fn a_page_that_is_short_filtered_or_broken_never_makes_a_range_look_empty() {
        let mut buffer = ReadBuffer::new(PAGE_BYTES);
        buffer.put(&from(1), &page(&[], 5)).unwrap();
        buffer.put(&Read { namespace_id: Some("b".into()), ..from(5) }, &page(&[], 99)).unwrap();
        for broken in [page(&[], 5), page(&[7, 6], 99), page(&[4], 99), page(&[99], 99)] {
            assert!(buffer.put(&from(5), &broken).is_err());
        }
        assert_eq!((buffer.get(&from(1)).unwrap().end, ids(&buffer, 5)), (5, None));
    }
}
