//! cosign's layouts, read into one shape. Nothing here is believed yet.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use sealift_manifests::{Digest, text};
use serde::Deserialize;
use serde_json::{Value, json};
use sigstore_verify::types::bundle::VerificationMaterialContent as Material;
use sigstore_verify::types::{
    Bundle, DerCertificate, MediaType, Sha256Hash, SignatureBytes, SignatureContent,
};

/// Tells a signature from an attestation, which has the same envelope.
pub const SIGNATURE_PREDICATE: &str = "https://sigstore.dev/cosign/sign/v1";
const IMAGE_SIGNATURE: &str = "cosign container image signature";
const IN_TOTO: &str = "application/vnd.in-toto+json";

const SIGNATURE: &str = "dev.cosignproject.cosign/signature";
const CERTIFICATE: &str = "dev.sigstore.cosign/certificate";
const LOG_ENTRY: &str = "dev.sigstore.cosign/bundle";
const TIMESTAMP: &str = "dev.sigstore.cosign/rfc3161timestamp";

/// A claim, or why what was found is none.
pub type Found = Result<Claim, String>;

/// What one signature says.
pub struct Claim {
    pub signature: SignatureBytes,
    pub message: Message,
    pub certificate: Option<DerCertificate>,
    /// All of it again, with the log entries and timestamps, if there are any.
    pub evidence: Option<Bundle>,
    /// Whether its layout has a place for those.
    pub can_have_evidence: bool,
}

/// What the signature is made over.
pub enum Message {
    /// The subject itself.
    Subject,
    /// An image's payload in the older layout.
    Payload { bytes: Vec<u8>, names: String },
    /// A DSSE envelope, encoded for signing.
    Statement { bytes: Vec<u8>, names: Vec<String> },
}

impl Claim {
    /// `NAME.sig`, with `NAME.cert` if it is keyless.
    pub fn pair(signature: &[u8], certificate: Option<&[u8]>) -> Found {
        let signature = text::decode(signature).ok().and_then(|text| base64(&text));
        let signature = signature.filter(|bytes| !bytes.is_empty());
        let certificate = certificate.map(|bytes| {
            let text = text::decode(bytes).unwrap_or_default();
            // cosign encodes the PEM once more, unless it is told not to.
            let inner = base64(&text).and_then(|bytes| String::from_utf8(bytes).ok());
            pem(&inner.unwrap_or(text))
        });
        Ok(Self {
            signature: SignatureBytes::new(signature.ok_or("its .sig is not in base64")?),
            message: Message::Subject,
            certificate: certificate.transpose()?,
            evidence: None,
            can_have_evidence: false,
        })
    }

    /// One layer of a `.sig` tag.
    pub fn layer(payload: Vec<u8>, annotations: &BTreeMap<String, String>) -> Found {
        let signature = annotations.get(SIGNATURE).and_then(|text| base64(text));
        let signature = SignatureBytes::new(signature.ok_or("it has no signature in base64")?);
        let parsed: Value = serde_json::from_slice(&payload).unwrap_or_default();
        let critical = &parsed["critical"];
        let names = critical["image"]["docker-manifest-digest"].as_str();
        let names = names.filter(|_| critical["type"] == IMAGE_SIGNATURE);
        let names = names.ok_or("its payload is not that of an image's signature")?.to_owned();
        let certificate = annotations.get(CERTIFICATE).filter(|text| !text.is_empty());
        let certificate = certificate.map(|text| pem(text)).transpose()?;
        let evidence = evidence(&payload, &signature, certificate.as_ref(), annotations);
        Ok(Self {
            signature,
            message: Message::Payload { bytes: payload, names },
            // A key needs no witness, so one that cannot be read takes nothing from it.
            evidence: if certificate.is_some() { evidence? } else { evidence.unwrap_or_default() },
            certificate,
            can_have_evidence: true,
        })
    }

    /// A Sigstore bundle. `None` if it holds an attestation.
    pub fn bundle(bytes: &[u8]) -> Option<Found> {
        let parse = || {
            let text = text::decode(bytes).map_err(|error| error.message)?;
            Bundle::from_json(&text).map_err(|cause| cause.to_string())
        };
        let bundle = match parse() {
            Ok(bundle) => bundle,
            Err(cause) => return Some(Err(format!("it is not a Sigstore bundle: {cause}"))),
        };
        let (signature, message) = match &bundle.content {
            SignatureContent::MessageSignature(own) => (own.signature.clone(), Message::Subject),
            SignatureContent::DsseEnvelope(envelope) if envelope.payload_type == IN_TOTO => {
                let Ok(statement) = serde_json::from_slice::<Value>(envelope.payload.as_bytes())
                else {
                    return Some(Err("its statement is not JSON".into()));
                };
                if statement["predicateType"] != SIGNATURE_PREDICATE {
                    return None;
                }
                let subjects = statement["subject"].as_array().into_iter().flatten();
                let names = subjects.filter_map(|subject| subject["digest"]["sha256"].as_str());
                let names = names.map(|hex| format!("sha256:{hex}")).collect();
                (
                    envelope.signature.sig.clone(),
                    Message::Statement { bytes: envelope.pae(), names },
                )
            }
            _ => return None,
        };
        let material = &bundle.verification_material;
        let has_evidence = !material.tlog_entries.is_empty()
            || !material.timestamp_verification_data.rfc3161_timestamps.is_empty();
        let is_keyless = !matches!(material.content, Material::PublicKey(_));
        let certificate = bundle.signing_certificate().filter(|_| is_keyless).cloned();
        let evidence = has_evidence.then_some(bundle);
        Some(Ok(Self { signature, message, certificate, evidence, can_have_evidence: true }))
    }
}

/// The older layout's annotations as a bundle, which is all that sigstore-verify reads.
fn evidence(
    payload: &[u8],
    signature: &SignatureBytes,
    certificate: Option<&DerCertificate>,
    annotations: &BTreeMap<String, String>,
) -> Result<Option<Bundle>, String> {
    let entry = annotations.get(LOG_ENTRY).map(|text| log_entry(text).ok_or(LOG_ENTRY));
    let stamp = annotations.get(TIMESTAMP).map(|text| {
        let stamp: Value = serde_json::from_str(text).map_err(|_| TIMESTAMP)?;
        Ok(json!({"signedTimestamp": stamp["SignedRFC3161Timestamp"]}))
    });
    let unreadable = |key: &str| format!("its annotation {key} cannot be read");
    let (entry, stamp) =
        (entry.transpose().map_err(unreadable)?, stamp.transpose().map_err(unreadable)?);
    let version = match (&entry, &stamp) {
        (None, None) => return Ok(None),
        // The version in which a log's promise is enough.
        (Some(_), _) => MediaType::Bundle0_1,
        (None, Some(_)) => MediaType::Bundle0_2,
    };
    let mut material = match certificate {
        Some(der) => json!({"x509CertificateChain": {"certificates": [{"rawBytes": der}]}}),
        None => json!({"publicKey": {}}),
    };
    material["tlogEntries"] = Vec::from_iter(entry).into();
    material["timestampVerificationData"] = json!({"rfc3161Timestamps": Vec::from_iter(stamp)});
    let digest = json!({"algorithm": "SHA2_256", "digest": hash(Digest::of(payload)).to_base64()});
    let bundle = json!({
        "mediaType": version,
        "verificationMaterial": material,
        "messageSignature": {"messageDigest": digest, "signature": signature},
    });
    Bundle::from_json(&bundle.to_string())
        .map(Some)
        .map_err(|cause| format!("its log entry or timestamp cannot be read: {cause}"))
}

fn log_entry(annotation: &str) -> Option<Value> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Promise {
        signed_entry_timestamp: String,
        payload: Entry,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Entry {
        body: String,
        integrated_time: u64,
        log_index: u64,
        #[serde(rename = "logID")]
        log_id: String,
    }
    let Promise { signed_entry_timestamp, payload } = serde_json::from_str(annotation).ok()?;
    let body: Value = serde_json::from_slice(&base64(&payload.body)?).ok()?;
    Some(json!({
        "logIndex": payload.log_index.to_string(),
        "logId": {"keyId": Sha256Hash::from_hex(&payload.log_id).ok()?.to_base64()},
        "kindVersion": {"kind": body["kind"], "version": body["apiVersion"]},
        "integratedTime": payload.integrated_time.to_string(),
        "inclusionPromise": {"signedEntryTimestamp": signed_entry_timestamp},
        "canonicalizedBody": payload.body,
    }))
}

/// A digest as sigstore-verify takes it.
pub fn hash(digest: Digest) -> Sha256Hash {
    Sha256Hash::new(digest.to_bytes())
}

fn base64(text: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(text.replace(char::is_whitespace, "")).ok()
}

fn pem(text: &str) -> Result<DerCertificate, String> {
    DerCertificate::from_pem(text).map_err(|_| "its certificate is not in PEM".into())
}
