//! Ed25519 keys in OpenSSH's file formats.

use std::fmt;

use sealift_manifests::{Digest, Error, Result, text};
use ssh_key::{HashAlg, LineEnding, private::Ed25519Keypair};

const MAKE_A_KEY: &str = "make an ed25519 key with `sealift keygen KEY`";

/// A private key. It has no `Debug` or `Display`, so it cannot reach a log.
pub struct SigningKey(pub(crate) ssh_key::PrivateKey);

/// A public key. Two are equal when their key material is, whatever their comments.
#[derive(Debug, Clone)]
pub struct PublicKey {
    key: ssh_key::PublicKey,
    pub(crate) point: [u8; 32],
}

impl SigningKey {
    /// Makes a key from the operating system's randomness.
    pub fn generate(comment: &str) -> Result<Self> {
        let mut seed = [0; 32];
        getrandom::fill(&mut seed)
            .map_err(|cause| Error::failed(format!("the system gave no randomness: {cause}")))?;
        Ok(Self::from_seed(seed, comment))
    }

    /// The key that `seed` determines.
    pub fn from_seed(seed: [u8; 32], comment: &str) -> Self {
        let mut key = ssh_key::PrivateKey::from(Ed25519Keypair::from_seed(&seed));
        key.set_comment(comment.replace(char::is_control, " "));
        Self(key)
    }

    /// Reads a private key file.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let text = tidy(bytes)?;
        if text.starts_with("ssh-") {
            return Err(Error::usage("this is a public key")
                .hint("give the private key: the file without .pub"));
        }
        let key = ssh_key::PrivateKey::from_openssh(text).map_err(|cause| {
            Error::usage(format!("not an OpenSSH private key: {cause}")).hint(MAKE_A_KEY)
        })?;
        PublicKey::new(key.public_key().clone())?;
        if key.is_encrypted() {
            return Err(Error::usage("the key is protected by a passphrase")
                .hint("sign with a copy that has none: `ssh-keygen -p -N '' -f COPY`"));
        }
        Ok(Self(key))
    }

    /// The content of the private key file.
    pub fn to_openssh(&self) -> impl AsRef<[u8]> + use<> {
        self.0.to_openssh(LineEnding::LF).expect("an ed25519 key always encodes")
    }

    /// The public half.
    pub fn public(&self) -> PublicKey {
        PublicKey::new(self.0.public_key().clone()).expect("a signing key is ed25519")
    }
}

impl PublicKey {
    pub(crate) fn new(key: ssh_key::PublicKey) -> Result<Self> {
        match key.key_data().ed25519() {
            Some(point) => Ok(Self { point: point.0, key }),
            None => Err(Error::usage(format!("the key is {}, not ssh-ed25519", key.algorithm()))
                .hint(MAKE_A_KEY)),
        }
    }

    /// Reads a `.pub` file that holds one key.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let text = tidy(bytes)?;
        if text.contains("PRIVATE KEY") {
            return Err(Error::usage("this is a private key")
                .hint("give the .pub file, and keep this one off the nodes"));
        }
        let not_a_key = |cause: String| {
            Error::usage(format!("not a public key: {cause}"))
                .hint("give the KEY.pub that `sealift keygen` wrote")
        };
        match text.lines().filter(|line| !line.starts_with('#')).collect::<Vec<_>>()[..] {
            [line] => {
                let line = line.split_whitespace().collect::<Vec<_>>().join(" ");
                Self::new(
                    ssh_key::PublicKey::from_openssh(&line)
                        .map_err(|cause| not_a_key(cause.to_string()))?,
                )
            }
            ref lines => Err(not_a_key(format!("expected one line, found {}", lines.len()))),
        }
    }

    /// The content of the `.pub` file.
    pub fn to_openssh(&self) -> String {
        self.key.to_openssh().expect("an ed25519 key always encodes") + "\n"
    }

    /// The fingerprint as `ssh-keygen -l` shows it.
    pub fn fingerprint(&self) -> String {
        self.key.fingerprint(HashAlg::Sha256).to_string()
    }

    /// A short name that is safe in a path, also on media that fold case.
    pub fn id(&self) -> String {
        Digest::of(self.point).hex()[..16].to_owned()
    }

    /// The comment that follows the key in its file.
    pub fn comment(&self) -> String {
        text::printable(self.key.comment().as_str_lossy())
    }
}

impl PartialEq for PublicKey {
    fn eq(&self, other: &Self) -> bool {
        self.point == other.point
    }
}

impl Eq for PublicKey {}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.comment().as_str() {
            "" => f.write_str(&self.fingerprint()),
            comment => write!(f, "{} ({comment})", self.fingerprint()),
        }
    }
}

/// Undoes what editors, mail and CI secret stores do to a key: indentation, blank lines, line ends.
fn tidy(bytes: &[u8]) -> Result<String> {
    let text = text::decode(bytes)?;
    Ok(text
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty())
        .flat_map(|line| [line, "\n"])
        .collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mangled(text: &str) -> String {
        format!("\u{feff}\r\n  {}\r\n\r\n", text.replace('\n', " \r\n"))
    }

    #[test]
    fn keys_survive_being_saved_on_windows() {
        let key = SigningKey::generate("ci").unwrap();
        let private = String::from_utf8(key.to_openssh().as_ref().to_vec()).unwrap();
        assert_eq!(SigningKey::parse(mangled(&private).as_bytes()).unwrap().public(), key.public());
        let public = PublicKey::parse(mangled(&key.public().to_openssh()).as_bytes()).unwrap();
        assert_eq!((public.comment().as_str(), &public), ("ci", &key.public()));
    }

    #[test]
    fn swapped_halves_are_named() {
        let key = SigningKey::from_seed([1; 32], "");
        assert_eq!(
            PublicKey::parse(key.to_openssh().as_ref()).unwrap_err().message,
            "this is a private key"
        );
        let error = SigningKey::parse(key.public().to_openssh().as_bytes()).err().unwrap();
        assert_eq!(error.message, "this is a public key");
    }

    #[test]
    fn two_keys_in_one_file_are_ambiguous() {
        let two = SigningKey::from_seed([1; 32], "").public().to_openssh().repeat(2);
        assert!(PublicKey::parse(two.as_bytes()).unwrap_err().message.contains("found 2"));
    }
}
