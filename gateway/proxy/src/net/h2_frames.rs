//! Counts the HTTP/2 frames that pass one way on a connection, which the `h2` crate does not tell.

const HEADER_BYTES: usize = 9;
const DATA: u8 = 0;
const HEADERS: u8 = 1;
const END_STREAM: u8 = 1;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub bytes: u64,
    /// HEADERS and DATA frames, as opposed to those that only manage the connection.
    pub message_frames: u64,
    /// DATA frames that are not the last of their stream.
    pub streamed_frames: u64,
}

#[derive(Default)]
pub struct FrameCounter {
    pub counts: Counts,
    /// Bytes before the next frame's header.
    to_skip: usize,
    header: [u8; HEADER_BYTES],
    header_length: usize,
}

impl FrameCounter {
    /// `preface` is how many bytes come before the first frame.
    pub fn new(preface: usize) -> Self {
        Self {
            to_skip: preface,
            ..Self::default()
        }
    }

    pub fn count(&mut self, mut bytes: &[u8]) {
        self.counts.bytes += bytes.len() as u64;
        loop {
            let skipped = self.to_skip.min(bytes.len());
            self.to_skip -= skipped;
            let wanted = (HEADER_BYTES - self.header_length).min(bytes.len() - skipped);
            let piece;
            (piece, bytes) = bytes[skipped..].split_at(wanted);
            self.header[self.header_length..][..wanted].copy_from_slice(piece);
            self.header_length += wanted;
            if self.header_length < HEADER_BYTES {
                return;
            }
            let [high, middle, low, kind, flags, ..] = self.header;
            self.to_skip = u32::from_be_bytes([0, high, middle, low]) as usize;
            self.header_length = 0;
            self.counts.message_frames += u64::from(kind == DATA || kind == HEADERS);
            self.counts.streamed_frames += u64::from(kind == DATA && flags & END_STREAM == 0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_are_counted_wherever_the_reads_cut_them() {
        const PING: u8 = 6;
        let mut bytes = vec![0; 24];
        for (kind, flags, length) in [
            (HEADERS, 4, 3u16),
            (DATA, 0, 300),
            (PING, 0, 8),
            (DATA, 0, 0),
            (DATA, END_STREAM, 20),
        ] {
            let [middle, low] = length.to_be_bytes();
            bytes.extend([0, middle, low, kind, flags, 0, 0, 0, 1]);
            bytes.resize(bytes.len() + usize::from(length), 0);
        }
        for size in 1..=bytes.len() {
            let mut counter = FrameCounter::new(24);
            bytes.chunks(size).for_each(|read| counter.count(read));
            assert_eq!(
                counter.counts,
                Counts {
                    bytes: 400,
                    message_frames: 4,
                    streamed_frames: 2
                }
            );
        }
    }
}
