//! Denials from a stream of unified-log output, in any of its styles or a mix of them.

use std::io::{self, ErrorKind, Read};
use std::ops::Range;

use super::record::{Event, Record, is_log_line};
use super::{Census, Denial};

/// The most of a log that is held at once, and so the longest record that can be read.
const WINDOW: usize = 256 << 10;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// The kernel's denials in a log, in order. A JSON event is yielded as soon as it has arrived.
pub struct Log<R> {
    source: R,
    window: Box<[u8]>,
    unread: Range<usize>,
    ended: bool,
    /// A denial from a text style, whose tag would be the next line.
    awaiting_tag: Option<Denial>,
    census: Census,
}

impl<R: Read> Log<R> {
    /// `source` needs no buffer of its own.
    pub fn new(source: R) -> Log<R> {
        Log {
            source,
            window: vec![0; WINDOW].into(),
            unread: 0..0,
            ended: false,
            awaiting_tag: None,
            census: Census::default(),
        }
    }

    /// What has been read so far, besides the denials.
    pub fn census(&self) -> &Census {
        &self.census
    }

    fn next_denial(&mut self) -> io::Result<Option<Denial>> {
        loop {
            if let Some(mut denial) = self.awaiting_tag.take() {
                denial.tag = self.tag()?;
                return Ok(Some(denial));
            }
            let record = match self.skip_separators()? {
                None => return Ok(None),
                Some(b'{') => self.event()?,
                Some(_) => self.text()?,
            };
            if let Some(Record::Denial(denial)) = record {
                return Ok(Some(denial));
            }
        }
    }

    /// Skips blank space and an array's punctuation, and returns the byte after them.
    fn skip_separators(&mut self) -> io::Result<Option<u8>> {
        loop {
            match self.unread() {
                [b' ' | b'\t' | b'\r' | b'\n' | b'[' | b',' | b']', ..] => self.unread.start += 1,
                rest if rest.starts_with(BYTE_ORDER_MARK) => self.unread.start += 3,
                rest if !BYTE_ORDER_MARK.starts_with(rest) || self.ended => {
                    return Ok(rest.first().copied());
                }
                _ => drop(self.fill()?),
            }
        }
    }

    /// Reads one JSON object, on however many lines.
    fn event(&mut self) -> io::Result<Option<Record>> {
        let record = loop {
            let mut events = serde_json::Deserializer::from_slice(self.unread()).into_iter();
            match events.next() {
                Some(Ok::<Event, _>(event)) => {
                    self.unread.start += events.byte_offset();
                    break Record::from_event(&event);
                }
                Some(Err(error)) if error.is_eof() && self.fill()? => {}
                _ if self.unread.len() == WINDOW => break self.skip_line(Record::Oversized)?,
                _ => break self.skip_line(Record::Damaged)?,
            }
        };
        self.census.count(&record);
        Ok(Some(record))
    }

    /// Reads one line of text. A denial in the log's own columns is held back for its tag.
    fn text(&mut self) -> io::Result<Option<Record>> {
        let (record, may_have_tag) = match self.peek_line()? {
            Some(line) => (Record::from_line(&line), is_log_line(&line)),
            None => (Record::Oversized, false),
        };
        self.census.count(&record);
        Ok(match self.skip_line(record)? {
            Record::Denial(denial) if may_have_tag => {
                self.awaiting_tag = Some(denial);
                None
            }
            record => Some(record),
        })
    }

    /// Takes the next line as a tag, unless it is a record in its own right.
    fn tag(&mut self) -> io::Result<Option<String>> {
        let is_tag = |line: &String| {
            !line.is_empty()
                && !line.starts_with(['{', '['])
                && matches!(Record::from_line(line), Record::Foreign)
        };
        match self.peek_line()?.filter(is_tag) {
            Some(tag) => self.skip_line(Some(tag)),
            None => Ok(None),
        }
    }

    /// The next line, unless it is longer than the window.
    fn peek_line(&mut self) -> io::Result<Option<String>> {
        let length = loop {
            match memchr::memchr(b'\n', self.unread()) {
                Some(length) => break length,
                None if self.fill()? => {}
                None if self.ended => break self.unread.len(),
                None => return Ok(None),
            }
        };
        let line = self.unread()[..length].trim_ascii_end();
        Ok(Some(String::from_utf8_lossy(line).into_owned()))
    }

    /// Moves past the next line break, and passes `result` on.
    fn skip_line<T>(&mut self, result: T) -> io::Result<T> {
        loop {
            if let Some(length) = memchr::memchr(b'\n', self.unread()) {
                self.unread.start += length + 1;
                return Ok(result);
            }
            self.unread = 0..0;
            if !self.fill()? {
                return Ok(result);
            }
        }
    }

    fn unread(&self) -> &[u8] {
        &self.window[self.unread.clone()]
    }

    /// Reads more, and says whether there was more and room for it.
    fn fill(&mut self) -> io::Result<bool> {
        self.window.copy_within(self.unread.clone(), 0);
        self.unread = 0..self.unread.len();
        while !self.ended && self.unread.end < WINDOW {
            match self.source.read(&mut self.window[self.unread.end..]) {
                Ok(0) => self.ended = true,
                Ok(length) => {
                    self.unread.end += length;
                    return Ok(true);
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(false)
    }
}

impl<R: Read> Iterator for Log<R> {
    type Item = io::Result<Denial>;

    fn next(&mut self) -> Option<io::Result<Denial>> {
        self.next_denial().transpose()
    }
}
