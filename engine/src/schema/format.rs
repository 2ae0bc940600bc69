//! The string formats that the API server checks, as regular languages so that they can be compared.

use std::collections::HashMap;
use std::sync::LazyLock;

use super::Pattern;
use super::implicit::DNS_LABEL;

/// A format. Where the API server uses a parser, two patterns bracket it and the gap is not checked.
pub(crate) struct Format {
    surely: Pattern,
    possibly: Option<Pattern>,
}

impl Format {
    /// `None` for a name that the API server ignores. Names are written without hyphens.
    pub fn named(name: &str) -> Option<&'static Format> {
        FORMATS.get(name)
    }

    pub fn admits(&self, text: &str) -> Option<bool> {
        match (self.surely.matches(text)?, &self.possibly) {
            (false, Some(possibly)) if possibly.matches(text)? => None,
            (admitted, _) => Some(admitted),
        }
    }

    pub fn patterns(&self) -> impl Iterator<Item = &Pattern> {
        std::iter::once(&self.surely).chain(&self.possibly)
    }
}

static FORMATS: LazyLock<HashMap<&str, Format>> = LazyLock::new(|| {
    let whole = |pattern: &str| Pattern::new(&format!("^(?:{pattern})$"));
    let exact = |pattern: &str| Format {
        surely: whole(pattern),
        possibly: None,
    };
    let between = |surely: &str, possibly: &str| Format {
        surely: whole(surely),
        possibly: Some(whole(possibly)),
    };

    let hex = "[0-9a-fA-F]";
    let uuid = |version: &str, variant: &str| {
        exact(&format!(
            "{hex}{{8}}-?{hex}{{4}}-?{version}{hex}{{3}}-?{variant}{hex}{{3}}-?{hex}{{12}}"
        ))
    };
    let by_four = "(0[48]|[2468][048]|[13579][26])";
    let days = r"(0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31";
    let date = format!(r"(\d{{4}}-({days})|(\d\d{by_four}|(00|{by_four})00)-02-29)");
    let time = r"([01]\d|2[0-3]):[0-5]\d:[0-5]\d([^tT\n]\d+)?([zZ]|[+-]\d\d:\d\d)";
    let octet = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)";
    let ipv4 = format!(r"{octet}(\.{octet}){{3}}");
    let groups = |most: u8| format!("({hex}{{1,4}}(:{hex}{{1,4}}){{0,{}}})?", most - 1);
    let ipv6 = format!(
        "{hex}{{1,4}}(:{hex}{{1,4}}){{7}}|{}::{}",
        groups(4),
        groups(3)
    );
    let any_address = r"(0*(25[0-5]|2[0-4]\d|1?\d?\d)\.){3}0*(25[0-5]|2[0-4]\d|1?\d?\d)|[0-9a-fA-F]*:[0-9a-fA-F:.]+";
    let separated = |by: char| {
        format!("{hex}{{2}}(({by}{hex}{{2}}){{5}}|({by}{hex}{{2}}){{7}}|({by}{hex}{{2}}){{19}})")
    };
    let host = r"[a-z0-9]{1,30}(\.[a-z0-9]{1,30}){0,3}\.[a-z]{2,20}";
    let base64 = "[A-Za-z0-9+/]";
    let color = format!(r"\s*{octet}\s*");

    HashMap::from([
        ("uuid", uuid(hex, hex)),
        ("uuid3", uuid("3", hex)),
        ("uuid4", uuid("4", "[89abAB]")),
        ("uuid5", uuid("5", "[89abAB]")),
        ("bsonobjectid", exact(&format!("{hex}{{24}}"))),
        ("date", exact(&date)),
        (
            "datetime",
            exact(&format!("{date}[tT]{time}([tT](?s:.*))?")),
        ),
        (
            "byte",
            exact(&format!(
                "({base64}{{4}})*({base64}{{2}}==|{base64}{{3}}=|{base64}{{4}})"
            )),
        ),
        ("hexcolor", exact(&format!("#?({hex}{{3}}|{hex}{{6}})"))),
        (
            "rgbcolor",
            exact(&format!(r"rgb\({color},{color},{color}\)")),
        ),
        ("ssn", exact(r"\d{3}[- ]\d{2}[- ]\d{4}")),
        ("ipv4", between(&ipv4, any_address)),
        ("ipv6", between(&ipv6, "[0-9a-fA-F]*:[0-9a-fA-F:.]+")),
        (
            "cidr",
            between(
                &format!(r"{ipv4}/(3[0-2]|[12]?\d)"),
                &format!(r"({any_address})/\d+"),
            ),
        ),
        (
            "mac",
            between(
                &format!("{}|{}", separated(':'), separated('-')),
                "[0-9a-fA-F:.-]{12,}",
            ),
        ),
        (
            "hostname",
            between(
                &format!("[a-z0-9]{{1,63}}|{host}"),
                r"[^\s!-#%-*,/:;?@\[-\]_{}]+",
            ),
        ),
        (
            "email",
            between(&format!(r"[\w+-]+(\.[\w+-]+)*@{host}"), r"(?s:.+@.+)"),
        ),
        (
            "uri",
            between(
                r"([a-z][a-z0-9+.-]*://[a-zA-Z0-9.-]*(:\d+)?(/[\w./~=&?-]*)?|/[\w./~-]*)",
                r"\*|(/|[A-Za-z][A-Za-z0-9+.-]*:)[^\x00-\x1f]*",
            ),
        ),
        (
            "duration",
            between(
                r"[-+]?(0|(\d{1,5}(\.\d+)?(ns|us|µs|ms|s|m|h)){1,6})|\d{1,5} ?(s|m|h|d|w|(sec|min|hour|day|week)s?)",
                r"[-+]?0|(?s:.*)\d\.?\s*[A-Za-zµμ](?s:.*)",
            ),
        ),
        (
            "k8sshortname",
            between("[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", DNS_LABEL),
        ),
        (
            "k8slongname",
            between(
                r"[a-z0-9]([-a-z0-9]{0,38}[a-z0-9])?(\.[a-z0-9]([-a-z0-9]{0,38}[a-z0-9])?){0,5}",
                &format!(r"{DNS_LABEL}(\.{DNS_LABEL})*"),
            ),
        ),
        // Check digits make these no regular language of a useful size.
        ("isbn10", between("0{10}", r"[\dX\s-]{10,}")),
        ("isbn13", between("0{13}", r"[\d\s-]{13,}")),
        ("isbn", between("0{10}|0{13}", r"[\dX\s-]{10,}")),
        ("creditcard", between("41{15}", r"(\D*\d){13,}\D*")),
    ])
});
