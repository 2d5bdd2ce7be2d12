//! Hashing rows with the CPU's vector instructions.

use super::Isa;
use crate::data::Chunk;
use crate::data::identity::{hash_contents, number_duplicates};
use crate::error::Result;
use crate::pages::from_pieces;

/// `hashes` start as zeros.
fn hash_into(isa: Isa, chunk: &Chunk, hashes: &mut [u64]) -> Result<()> {
    isa.run(
        #[inline(always)]
        || hash_contents(chunk, hashes),
    )
}

pub(crate) fn hash_chunk(isa: Isa, chunk: &Chunk) -> Result<Vec<u64>> {
    let mut hashes = vec![0; chunk.rows];
    hash_into(isa, chunk, &mut hashes).map(|()| hashes)
}

pub(crate) fn identities(isa: Isa, chunks: &[&Chunk]) -> Result<Vec<u64>> {
    let mut identities = from_pieces(chunks, |chunk| chunk.rows, |chunk, hashes| hash_into(isa, chunk, hashes))?;
    number_duplicates(&mut identities);
    Ok(identities)
}
