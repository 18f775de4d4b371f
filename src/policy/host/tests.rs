use proptest::prelude::*;

use super::*;

fn matches(pattern: &str, endpoint: &str) -> bool {
    let pattern: HostPattern = pattern.parse().unwrap();
    pattern.matches(&endpoint.parse().unwrap())
}

#[test]
fn every_spelling_of_a_host_is_the_same_host() {
    for (typed, canonical) in [
        (" Example.COM. ", "example.com"),
        ("*.Bücher.example:443", "*.xn--bcher-kva.example:443"),
        ("bu\u{308}cher\u{3002}example", "xn--bcher-kva.example"),
        ("_srv.a-b.example", "_srv.a-b.example"),
        ("192.0.2.1.:80", "192.0.2.1:80"),
        ("2001:DB8:0::1", "[2001:db8::1]"),
        ("[::1]:22", "[::1]:22"),
        ("[::ffff:192.0.2.1]", "192.0.2.1"),
    ] {
        assert_eq!(typed.parse::<HostPattern>().unwrap().to_string(), canonical);
    }
}

#[test]
fn a_name_matches_only_itself() {
    assert!(matches("example.com", "EXAMPLE.com.:8443"));
    assert!(!matches("example.com", "www.example.com:443"));
    assert!(!matches("example.com", "example.com.other.example:443"));
}

#[test]
fn a_wildcard_matches_below_its_name_and_not_the_apex() {
    assert!(matches("*.example.com", "a.example.com:443"));
    assert!(matches("*.example.com", "a.b.example.com:443"));
    assert!(!matches("*.example.com", "example.com:443"));
    assert!(!matches("*.example.com", "notexample.com:443"));
}

#[test]
fn a_port_narrows_a_pattern() {
    assert!(matches("example.com:22", "example.com:22"));
    assert!(!matches("example.com:22", "example.com:443"));
}

#[test]
fn each_mistake_is_named() {
    let host = || "example.com".to_owned();
    let ssh_host = "example.com:22".to_owned();
    let long_label = "a".repeat(64);
    for (typed, error) in [
        ("", HostError::Empty),
        (":443", HostError::Empty),
        ("https://u:p@example.com/x", HostError::Url { host: host() }),
        ("example.com/v1", HostError::Path { host: host() }),
        ("git@example.com:a/b", HostError::User { host: ssh_host }),
        ("a.example,b.example", HostError::Several),
        ("*", HostError::Everything),
        ("*example.com", HostError::Wildcard),
        (".example.com", HostError::Wildcard),
        ("a.*.example.com", HostError::Wildcard),
        ("*.192.0.2.1", HostError::Wildcard),
        ("example.com:0", HostError::Port("0".into())),
        ("example.com:https", HostError::Port("https".into())),
        ("example.com:65536", HostError::Port("65536".into())),
        ("127.1", HostError::Address),
        ("0x7f000001", HostError::Address),
        ("0177.0.0.1", HostError::Address),
        ("[fe80::1%en0]", HostError::Address),
        ("a..example", HostError::Name),
        ("a\0.example", HostError::Name),
        ("a$(id).example", HostError::Name),
        (&long_label, HostError::TooLong),
    ] {
        assert_eq!(typed.parse::<HostPattern>(), Err(error), "{typed}");
    }
}

#[test]
fn a_forward_needs_all_three_parts_and_one_host() {
    let forward: Forward = "15432:[::1]:5432".parse().unwrap();
    assert_eq!((forward.local_port, forward.to.port), (15432, 5432));
    assert_eq!(forward.to_string(), "15432:[::1]:5432");
    let error = |text: &str| text.parse::<Forward>().unwrap_err();
    assert_eq!(error("db.example:5432"), HostError::Forward);
    assert_eq!(error("1:*.example:2"), HostError::Wildcard);
}

proptest! {
    #[test]
    fn a_pattern_survives_being_saved(text in r"(\*\.)?[a-cA-Cßé0-2x.:\[\]-]{1,10}") {
        if let Ok(pattern) = text.parse::<HostPattern>() {
            let saved = serde_json::to_string(&pattern).unwrap();
            prop_assert_eq!(serde_json::from_str::<HostPattern>(&saved).unwrap(), pattern);
        }
    }
}
