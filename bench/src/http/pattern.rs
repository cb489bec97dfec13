//! The endless byte sequence that test bodies are cut from. Its period is a prime, so a block
//! that is lost, repeated or moved shows.

use std::sync::LazyLock;

const PERIOD: usize = 251;
const LONGEST_SLICE: usize = 1 << 20;

static BYTES: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let period: Vec<u8> = (0..PERIOD as u8).collect();
    period.repeat(LONGEST_SLICE / PERIOD + 2)
});

/// The bytes from `offset` up to `end`, or the first MiB of them.
pub fn slice(offset: u64, end: u64) -> &'static [u8] {
    let length = (end - offset).min(LONGEST_SLICE as u64) as usize;
    &BYTES[(offset % PERIOD as u64) as usize..][..length]
}

/// Follows a body that should be the pattern.
#[derive(Default)]
pub struct Check {
    pub length: u64,
    pub corrupt: bool,
}

impl Check {
    pub fn feed(&mut self, data: &[u8]) {
        for piece in data.chunks(LONGEST_SLICE) {
            let end = self.length + piece.len() as u64;
            self.corrupt |= piece != slice(self.length, end);
            self.length = end;
        }
    }

    pub fn is_whole(&self, length: u64) -> bool {
        self.length == length && !self.corrupt
    }
}

#[test]
fn a_repeated_block_is_noticed() {
    let mut check = Check::default();
    check.feed(slice(0, 4096));
    check.feed(slice(4096, 8192));
    assert!(check.is_whole(8192));
    check.feed(slice(4096, 8192));
    assert!(!check.is_whole(12288));
}
