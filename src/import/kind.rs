//! Telling a file's format by its first bytes.

use super::{Library, without_byte_order_mark};
use crate::error::{Error, Result};

/// `Kind::of` needs no more of a file than this.
pub(crate) const TELLING_BYTES: usize = 4_096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    LightGbm,
    Json,
    Ubjson,
    Own,
}

impl Kind {
    /// Fails with what the file is instead, and how to get one that can be read.
    pub fn of(contents: &[u8]) -> Result<Self> {
        let (lightgbm, xgboost) = (Library::LightGbm.how_to_save(), Library::XgBoost.how_to_save());
        let either = format!("{lightgbm} in LightGBM, or {xgboost} in XGBoost");
        let start = without_byte_order_mark(&contents[..contents.len().min(TELLING_BYTES)]).trim_ascii_start();
        let has = |text: &[u8]| start.windows(text.len()).any(|window| window == text);
        Err(Error::Model(match start {
            [b't', b'r', b'e', b'e', b'\n' | b'\r', ..] => return Ok(Self::LightGbm),
            // The length of the first key comes next, or the number of keys.
            [b'{', b'L' | b'l' | b'I' | b'i' | b'U' | b'#', ..] => return Ok(Self::Ubjson),
            [b'{', ..] => return Ok(Self::Json),
            _ if contents.starts_with(b"DFGBDT") => return Ok(Self::Own),
            [] => format!("the file is empty. Save the model with {either}"),
            [0x80, 2..=5, ..] | [b'c', b'c', b'o', b'p', b'y', b'_', b'r', b'e', b'g', ..] => format!(
                "this is a Python pickle, which only Python can open. Load it there, take the model's booster_ or \
                 get_booster(), and call {either}"
            ),
            [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => "this text is in UTF-16. Save it as UTF-8".into(),
            [0x1f, 0x8b, ..] | [0x78, 0x01 | 0x5e | 0x9c | 0xda, ..] | [b'P', b'K', 3, 4, ..] => format!(
                "this is a compressed file, or a pickle that joblib compressed. Unpack it, or load it and call {either}"
            ),
            _ if start.starts_with(b"binf")
                || start.starts_with(b"CONFIG-offset:")
                || has(b"\x06\0\0\0\0\0\0\0gbtree") =>
            {
                format!("this is XGBoost's old binary format. Load it in XGBoost 3.0 or earlier, and call {xgboost}")
            }
            _ if start.starts_with(b"booster[0]") || (start[0] == b'[' && has(b"\"nodeid\"")) => {
                format!("this is a dump of XGBoost's trees, which lacks the objective and base score. Call {xgboost}")
            }
            _ if [&b".txt"[..], b".json", b".ubj"].iter().any(|end| start.ends_with(end)) && !has(b"\n") => {
                "this is a file's name, and not its contents. Use SELECT model FROM read_gbdt('name')".into()
            }
            _ => format!("this is not LightGBM's text, nor XGBoost's JSON or UBJSON. Save the model with {either}"),
        }))
    }
}
