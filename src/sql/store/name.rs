//! The names of stored models, and the one directory that each stands for.

use std::fmt::{self, Write};

use datafusion::common::{Result, plan_datafusion_err, plan_err};

/// File systems take 255 bytes.
const MAX_DIRECTORY_BYTES: usize = 240;
const SHOWN_CHARACTERS: usize = 80;
/// Object stores give `%` a meaning of their own.
const ESCAPE: char = '=';

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::sql) struct Name(String);

impl Name {
    pub fn new(text: &str) -> Result<Self> {
        let name = Self(text.into());
        let fault = if text.is_empty() {
            "is empty. Give it at least one character".into()
        } else if text.contains(char::is_control) {
            "has a control character. Remove it".into()
        } else if text.contains('@') {
            "has an '@', which marks a version when a model is used. Leave it out".into()
        } else if name.directory().len() > MAX_DIRECTORY_BYTES {
            format!(
                "is too long. Use at most {MAX_DIRECTORY_BYTES} of a-z, 0-9, _ and -; any other byte counts as three"
            )
        } else {
            return Ok(name);
        };
        plan_err!("the model name '{}' {fault}", shortened(text))
    }

    /// Reads `name` or `name@version`.
    pub fn with_version(text: &str) -> Result<(Self, Option<u32>)> {
        let Some((name, version)) = text.rsplit_once('@') else { return Ok((Self::new(text)?, None)) };
        let version = version.parse().map_err(|_| {
            plan_datafusion_err!("'{}' does not name a model. Write a name, or name@2 for a version", shortened(text))
        })?;
        Ok((Self::new(name)?, Some(version)))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// It has no dot or slash to leave the store with, and no capital or accent for a file system to fold.
    pub(super) fn directory(&self) -> String {
        let mut directory = String::new();
        for byte in self.0.bytes() {
            match byte {
                b'a'..=b'z' | b'0'..=b'9' | b'_' | b'-' => directory.push(byte.into()),
                _ => _ = write!(directory, "{ESCAPE}{byte:02x}"),
            }
        }
        directory
    }

    /// `None` for a directory that no name stands for.
    pub(super) fn of_directory(directory: &str) -> Option<Self> {
        let mut pieces = directory.split(ESCAPE);
        let mut bytes = Vec::from(pieces.next()?);
        for piece in pieces {
            let (hex, plain) = piece.split_at_checked(2)?;
            bytes.push(u8::from_str_radix(hex, 16).ok()?);
            bytes.extend(plain.bytes());
        }
        Self::new(str::from_utf8(&bytes).ok()?).ok().filter(|name| name.directory() == directory)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

fn shortened(text: &str) -> String {
    let start: String = text.chars().take(SHOWN_CHARACTERS).collect();
    let dots = if start.len() < text.len() { "..." } else { "" };
    format!("{}{dots}", start.replace(char::is_control, "\u{fffd}"))
}

#[cfg(test)]
mod tests {
    use super::Name;

    #[test]
    fn a_name_is_one_plain_directory_and_comes_back() {
        for text in ["churn", "Churn", "..", "../x", "/etc/x", "a\\b", "c:", "a=2e", "%2e", "é", "模型", " ", "a#1"]
        {
            let directory = Name::new(text).unwrap().directory();
            assert!(directory.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_' | b'-' | b'=')));
            assert_eq!(Name::of_directory(&directory).unwrap().as_str(), text);
        }
    }

    #[test]
    fn other_directories_are_not_names() {
        for directory in ["", "Churn", ".git", "a=", "a=2", "a=zz", "=61", "=2E", "=ff", "=é", "a=401"] {
            assert_eq!(Name::of_directory(directory), None, "{directory}");
        }
    }
}
