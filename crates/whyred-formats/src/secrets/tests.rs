//! In each case, what stands between « and » is masked. `~N` stands for N letters, so that no scanner takes this file for a leak.

use regex::{Captures, Regex};

use super::*;

const SECRETS: &[&str] = &[
    "token=ghp_«~36».",
    "\x1b[36;1mghs_«~36»\x1b[0m",
    "ghs_«1234_eyJ~20.eyJ~40.~60» next",
    "github_pat_«11~20_~59»",
    "PRIVATE-TOKEN: glpat-«~20»",
    "glpat-«~27.01.0w1a2b3c4»",
    "id = AKIA«IOSFODNN7EXAMPLE», X-Amz-Credential=ASIA«ABCDEFGHIJKLMNOP»%2F2026",
    "AWS_SECRET_ACCESS_KEY=«~19/~20»",
    r#"{"SecretAccessKey": "«~40»", "SessionToken": "«~200==»"}"#,
    "aws_secret_access_key = «~40»",
    "xoxb-«1234567890-1234567890-~24»",
    "https://hooks.slack.com/services/«T01234567/B01234567/~24»",
    "//registry.example/:_authToken=npm_«~36»",
    "Bearer%20npm_«~36»",
    "Authorization: Bearer eyJ«~20.eyJ~40.~43»",
    "postgres://app:«s3cr3t!»@db:5432/app redis://:«~9»@cache",
    "https://me@example.com:«p@ss%20word»@example.com/a@b",
    "https://x-access-token:«ghs_~36»@example.com/a.git",
    "whyred_«0123abcd_0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef»",
    "-----BEGIN RSA PRIVATE KEY-----\r\n«~64»\r\n«~64»\r\n«~6==»\r\n-----END RSA PRIVATE KEY-----\r\n~64",
    "#7 0.1 -----BEGIN OPENSSH PRIVATE KEY-----\n#7 0.1 «~70»\n#8 pulling\n#7 0.2 «~70»\n#7 0.2 «~12»\n#7 done",
    "-----BEGIN EC PRIVATE KEY-----\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,00FF\n\n«~64»\n-----END EC PRIVATE KEY-----",
    "\x1b[36;1mecho '-----BEGIN PRIVATE KEY-----\x1b[0m\n\x1b[36;1m«~64»\x1b[0m\n\x1b[36;1m«~8»\x1b[0m\n",
    r#""private_key": "-----BEGIN PRIVATE KEY-----\n«~64»\n«~64»\n«~7=»\n-----END PRIVATE KEY-----\n","#,
    "KEY=-----BEGIN PRIVATE KEY----- «~64» «~64» «~7=» -----END PRIVATE KEY----- ok",
    "{\"log\": \"-----BEGIN PRIVATE KEY-----\\n\", \"time\": 9}\n{\"log\": \"«~64»\\n\", \"time\": 9}\n{\"log\": \"«~8»\\n\", \"time\": 10}",
    r#"["-----BEGIN PRIVATE KEY-----", "«~64»", "«~4»", "-----END PRIVATE KEY-----"] ~64 -----BEGIN PRIVATE KEY-----«~64»"#,
    r"-----BEGIN RSA PRIVATE KEY-----\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,AB\n\n«~64»\n-----END",
    "#5 0.98 -----BEGIN PRIVATE KEY-----\n#5 0.99 «~64»\n#5 0.100 «~8»\n#5 0.101 done",
    "-----BEGIN PRIVATE KEY-----«~40ghp»_«~36»\n-----BEGIN PRIVATE KEY-----«~40»\n",
    "<SecretAccessKey>«~40»</SecretAccessKey>",
    "AWS Secret Access Key [None]: «~40»",
    "aws_secret_key => «~40»",
    r"https:\/\/bob:«hunter2pw»@10.0.0.1",
];

const ORDINARY: &[&str] = &[
    "ghp_short npm_config_cache npm_package_devDependencies_typescript xoxb-your-token github_pat_example",
    "EURASIAABCDEFGHIJKLMNOP ASIAPACIFICREGIONALOFFICE",
    "https://example.com:8080/a@b http://[::1]:80 ssh://git@example.com:acme/app.git https://example.com/a:b@c",
    "https://x-access-token:***@example.com https://u:${PASSWORD}@h https://u:$TOKEN@h https://u:<password>@h https://%s:%s@h",
    "http://localhost:3000?email=bob@example.com webpack://app:main@1.2.3 glft-renderer-integration-tests",
    "test_session_token tests/integration/auth/providers/oauth2/refresh/test_x.py",
    "error: expected -----BEGIN PRIVATE KEY----- header\n at AVeryLongClassNameThatGoesOnAndOnAndOnAndOnForever",
    "docker://alpine:3.20@sha256:0123",
    "eyJ~200 is base64 of JSON",
    "AWS_SECRET_ACCESS_KEY: *** SESSION_TOKEN is not set",
    "expected '-----BEGIN PRIVATE KEY-----' at the start\nfile\n0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef\ndone",
    "-----BEGIN CERTIFICATE-----\n~64\n-----END CERTIFICATE-----",
];

/// The text, and what it is to become.
fn spelt(case: &str) -> (String, String) {
    let letters = |found: &Captures<'_>| "q7Zr2Xw".chars().cycle().take(found[1].parse().unwrap()).collect::<String>();
    let case = Regex::new("~([0-9]+)").unwrap().replace_all(case, letters);
    let masked = Regex::new("«([^»]*)»").unwrap().replace_all(&case, |found: &Captures<'_>| "*".repeat(found[1].len()));
    (case.replace(['«', '»'], ""), masked.into_owned())
}

#[test]
fn secrets_are_masked_and_ordinary_text_stays() {
    for (text, masked) in SECRETS.iter().chain(ORDINARY).copied().map(spelt) {
        assert_eq!(Secrets::default().masked(&text), masked);
        let mut masker = Secrets::default().masker();
        let by_line: Vec<u8> = line::split(text.as_bytes()).flat_map(|raw| masker.lines(raw).into_owned()).collect();
        assert_eq!(String::from_utf8(by_line).unwrap(), masked);
    }
}

#[test]
fn an_unfinished_line_shows_little_of_a_secret() {
    for (text, masked) in SECRETS.iter().filter(|case| !case.contains("PRIVATE KEY")).copied().map(spelt) {
        for end in 1..text.len() {
            let (shown, _) = Secrets::default().masker().unfinished(&text.as_bytes()[..end]);
            let leaked = shown.iter().zip(masked.bytes()).filter(|&(&shown, due)| due == STAR && shown != STAR).count();
            // The header of a JWT is no secret.
            assert!(leaked <= if text.contains("eyJ") { 24 } else { 11 }, "{}", &text[..end]);
        }
    }
}

#[test]
fn a_pattern_of_the_config_sees_a_line_without_its_time() {
    let secrets = Secrets::new(&[r"^pin (?<secret>\d+)$".to_owned(), "acme-[0-9a-f]{4}".to_owned()]).unwrap();
    let (text, masked) = spelt("2026-03-03T14:05:00.0000000Z pin «1234»\r\nspin 1234 «acme-00ff»");
    assert_eq!(secrets.masked(&text), masked);
    assert!(Secrets::new(&["a*".to_owned()]).is_err());
}
