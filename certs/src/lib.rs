//! Issues the webhook's certificates and replaces them without a failed request.
//!
//! Each serving certificate has a CA of its own, whose key is thrown away after its one signature. A rotation has
//! two stages: the next CA is trusted first, and served only once everyone has had time to learn it.

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use serde::{Deserialize, Serialize};
use time::{Duration, OffsetDateTime};

/// Why a certificate could not be made.
pub type Error = rcgen::Error;

const LIFETIME: Duration = Duration::days(365);
const RENEW_BEFORE: Duration = Duration::days(120);
/// Covers clocks that are behind ours.
const BACKDATING: Duration = Duration::hours(1);
/// How long the next CA is trusted before it is served, in seconds.
pub const OVERLAP: i64 = 15;

/// A serving certificate with its key and its CA, in PEM. Times are seconds since 1970.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Identity {
    /// The CA's certificate.
    pub ca: String,
    /// The serving certificate.
    pub certificate: String,
    /// Its private key.
    pub key: String,
    /// When it was made.
    pub issued: i64,
    /// When it ends.
    pub expires: i64,
}

impl Identity {
    /// Issues a certificate for these DNS names and IP addresses.
    pub fn issue(names: &[String], now: i64) -> Result<Self, Error> {
        let issued = OffsetDateTime::from_unix_timestamp(now).map_err(|_| Error::Time)?;
        let parameters = |names: &[String], subject: &str| {
            let mut parameters = CertificateParams::new(names)?;
            parameters
                .distinguished_name
                .push(DnType::CommonName, subject);
            (parameters.not_before, parameters.not_after) =
                (issued - BACKDATING, issued + LIFETIME);
            Ok::<_, Error>(parameters)
        };
        let mut ca = parameters(&[], &format!("kubectl-flink CA {now}"))?;
        ca.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        ca.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let ca = CertifiedIssuer::self_signed(ca, KeyPair::generate()?)?;

        let mut server = parameters(names, "flink-webhook")?;
        server.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        server.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        let certificate = server.signed_by(&key, &ca)?.pem();
        Ok(Self {
            ca: ca.pem(),
            certificate,
            key: key.serialize_pem(),
            issued: now,
            expires: (issued + LIFETIME).unix_timestamp(),
        })
    }
}

/// When the first certificate in `pem` ends, in seconds since 1970.
pub fn expiry(pem: &[u8]) -> Option<i64> {
    let (_, block) = x509_parser::pem::parse_x509_pem(pem).ok()?;
    Some(block.parse_x509().ok()?.validity().not_after.timestamp())
}

/// The CAs to trust when a mounted one is `current`: it, and the one before, which a replica may still serve.
pub fn bundle(trusted: &str, current: &str) -> String {
    const END: &str = "-----END CERTIFICATE-----\n";
    let previous = trusted.split_inclusive(END).last().unwrap_or_default();
    if trusted.ends_with(current) {
        trusted.to_owned()
    } else {
        format!("{previous}{current}")
    }
}

/// What the replicas share.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Keyring {
    /// What is served.
    pub current: Identity,
    next: Option<Identity>,
    /// Still trusted, for a replica that has not switched yet.
    previous_ca: Option<String>,
}

impl Keyring {
    /// A keyring with its first certificate.
    pub fn new(names: &[String], now: i64) -> Result<Self, Error> {
        Ok(Self {
            current: Identity::issue(names, now)?,
            next: None,
            previous_ca: None,
        })
    }

    /// The CAs that clients must trust.
    pub fn bundle(&self) -> String {
        let next = self.next.as_ref().map(|next| &next.ca);
        self.previous_ca
            .iter()
            .chain([&self.current.ca])
            .chain(next)
            .map(String::as_str)
            .collect()
    }

    /// Takes the next stage of a rotation, if one is due or `asked` for. `trusted` is the bundle that clients have.
    pub fn advance(
        &mut self,
        names: &[String],
        now: i64,
        asked: bool,
        trusted: &str,
    ) -> Result<(), Error> {
        let has_expired = now >= self.current.expires;
        if self.next.is_none()
            && (asked || now >= self.current.expires - RENEW_BEFORE.whole_seconds())
        {
            self.next = Some(Identity::issue(names, now)?);
        }
        if let Some(next) = self.next.take_if(|next| {
            has_expired || (now >= next.issued + OVERLAP && trusted.contains(&next.ca))
        }) {
            self.previous_ca = Some(std::mem::replace(&mut self.current, next).ca);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: i64 = 1_800_000_000;
    const DAY: i64 = 86_400;

    fn advanced(mut keyring: Keyring, now: i64, trusted: &str) -> Keyring {
        keyring
            .advance(&["localhost".to_owned()], now, false, trusted)
            .unwrap();
        keyring
    }

    #[test]
    fn serves_a_new_certificate_only_once_its_ca_is_trusted() {
        let first = Keyring::new(&["localhost".to_owned()], START).unwrap();
        assert!(
            advanced(first.clone(), START + 200 * DAY, &first.bundle()) == first,
            "renewed too early"
        );

        let due = START + 250 * DAY;
        let staged = advanced(first.clone(), due, &first.bundle());
        assert!(staged.current == first.current && staged.bundle().len() > first.bundle().len());
        assert!(
            advanced(staged.clone(), due + DAY, &first.bundle()) == staged,
            "switched to an untrusted CA"
        );
        assert!(
            advanced(staged.clone(), due + 1, &staged.bundle()) == staged,
            "switched within the overlap"
        );

        let switched = advanced(staged.clone(), due + OVERLAP, &staged.bundle());
        assert!(switched.current != first.current);
        assert_eq!(switched.bundle(), staged.bundle());
    }

    #[test]
    fn replaces_an_expired_certificate_at_once() {
        let first = Keyring::new(&["localhost".to_owned()], START).unwrap();
        let later = START + 400 * DAY;
        assert!(advanced(first, later, "").current.expires > later);
    }
}
