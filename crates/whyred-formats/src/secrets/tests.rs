//! Tests masking. In each case, the text between « and » must be masked. `~N` stands for N letters, so that no scanner
//! takes this file for a leak.

use regex::{Captures, Regex};
use whyred_model::line;

use super::prefilter::Candidate;
use super::*;

const SECRETS: &[&str] = &[
    "gh\x1b[01;31m\x1b[Kp_«~10»\x1b[m\x1b[K«~26» ^[[1mnp^[[0mm_«~18»^[[32m«~18»",
    "\x1b[1mAuthorization\x1b[0m: \x1b[32mBearer\x1b[0m «~24»",
    "key\x1b[1mnpm_«~36»",
    "\x1b[ghp_«~36» \x1b[0;3npm_«~36» \x1bAKIA«IOSFODNN7EXAMPLE» AKIA\x1b[I«OSFODNN7EXAMPLE»",
    r#"{"log": "ghp_«~10»\u001b[m\u001b[K«~26» \\u001b[1mBearer\\u001b[0m «~40»"}"#,
    "\x1b[32mAKIA«IOSFODNN7EXAMPLE»\x1b[0mnext",
    "Authorization: Bearer «-~30»\nAuthorization: Bearer «supersecret-token-value»\n(b'authorization', b'Basic «~30»')",
    "https://user:«~39/»@example.com https://«~20.~20%3D»@example.com",
    r#"X-API-KEY: «~40» API_TOKEN=«_~39» {"accessToken": "«~32»", "clientSecret": "«~32»"} AZURE_STORAGE_KEY=«~86==»"#,
    "\x1b]8;;https://u:«~12»@example.com\x1b\\link\x1b]8;;\x1b\\",
    "-----BEGIN \x1b[31mPRIVATE\x1b[0m KEY-----\n«~30»\x1b[1m«~34»\n",
    "> Authorization: Basic «dXNlcjpwYXNz»\n> Proxy-Authorization: Negotiate «~60»",
    r#"headers={'Authorization': 'token «~40»'} "authorization":["Bearer «~16»"]"#,
    r#"{"url": "https://a.example/b?se=2026\u0026sig=«~43%3D»"} <a href="/c?a=1&amp;token=«~20»">"#,
    "postgres://app:«/~12»@db/app amqp://app:«7/~12»@queue",
    "https://«~40»:«x-oauth-basic»@example.com",
    "\x1b[36;1mghs_«~36»\x1b[0m",
    "ghs_«1234_eyJ~20.eyJ~40.~60» next",
    "PRIVATE-TOKEN: «glpat-~20»",
    r#"{"SecretAccessKey": "«~40»", "SessionToken": "«~200==»"}"#,
    "aws_secret_access_key = «~40»",
    "//registry.example/:_authToken=«npm_~36»",
    "Authorization: Bearer «eyJ~20.eyJ~40.~43»",
    "https://me@example.com:«p@ss%20word»@example.com/a@b",
    "https://x-access-token:«ghs_~36»@example.com/a.git",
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
    "--extern lex_token=target/deps/liblex_token-0123456789abcdef.so GEAR_TOKEN=/Users/ci/keys/0123456789abcdef",
    "error getting authorization token AccessDeniedException: denied; authorization key /etc/keys/auth.pem not found",
    "authorization: AWS error: AccessDenied\ninvalid_token: OAuth2AuthenticationException thrown",
    "csrf_token = generateCSRFTokenForURL(request)\npassword = base64.b64decodeStandard(value)",
    "git+ssh://git@github.com:acme/app.git@feature/x https://mycompanyorganisation2024@dev.azure.com/a?token=undefined",
    "Authorization: Bearer *** Authorization: Bearer $TOKEN Authorization: Bearer YOUR_API_TOKEN Authorization: Basic <credentials>",
    "authorization: token expired. Authorization: Bearer undefined\nAuthorization: AuthorizationMiddlewareFactory failed",
    "Basic authentication is switched off; Bearer authentication_scheme_handler",
    "task-runner-0123456789abcdef0123456789abcdef sk-learn-integration-tests-with-python311-and-numpy hf_hub_download",
    "GITHUB_TOKEN: *** id-token: write next_token=None password: /run/secrets/database_password_file",
    "https://example.com/?key=cache-linux-x64-node-modules&sig=1 signature=0123456789abcdef0123456789abcdef",
    "http://localhost:4873/@acme/gears file://C:/Users/me@home docker://ghcr.io:443/acme/app@sha256:01 https://a-rather-long-user-name@example.com",
    "eyJ~200 is base64 of JSON",
    "AWS_SECRET_ACCESS_KEY: *** SESSION_TOKEN is not set",
    "expected '-----BEGIN PRIVATE KEY-----' at the start\nfile\n0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef\ndone",
    "-----BEGIN CERTIFICATE-----\n~64\n-----END CERTIFICATE-----",
];

/// Expands a case into its text and the masked text that is expected.
fn expand(case: &str) -> (String, String) {
    let letters = |found: &Captures<'_>| "q7Zr2Xw".chars().cycle().take(found[1].parse().unwrap()).collect::<String>();
    let case = Regex::new("~([0-9]+)").unwrap().replace_all(case, letters);
    let masked = Regex::new("«([^»]*)»").unwrap().replace_all(&case, |found: &Captures<'_>| "*".repeat(found[1].len()));
    (case.replace(['«', '»'], ""), masked.into_owned())
}

/// Iterates over each shape's example and the cases in [`SECRETS`].
fn secrets() -> impl Iterator<Item = &'static str> {
    shapes::SHAPES.iter().map(|shape| shape.example.as_str()).chain(SECRETS.iter().copied())
}

#[test]
fn each_shape_finds_the_secret_in_its_own_example() {
    for shape in shapes::SHAPES.iter() {
        let (text, _) = expand(&shape.example);
        let is_own = |lead: &Candidate| lead.shapes.iter().any(|other| other.name == shape.name);
        let mut leads = prefilter::find(text.as_bytes()).filter(is_own);
        assert!(
            leads.any(|lead| shape.secret_after(text.as_bytes(), lead.range, false, &|_| false).is_some()),
            "{}",
            shape.name
        );
    }
}

#[test]
fn every_lead_is_found_at_any_offset() {
    for lead in shapes::SHAPES.iter().flat_map(|shape| &shape.leads) {
        for (before, after) in [("", ""), (" ", ""), ("  ", " "), ("   ", "   ")] {
            let place = before.len()..before.len() + lead.len();
            assert!(
                prefilter::find(format!("{before}{lead}{after}").as_bytes()).any(|found| found.range == place),
                "{lead}"
            );
        }
    }
}

#[test]
fn a_colour_at_any_place_uncovers_nothing() {
    let spelt_colours = [r"\u001b[0;1m", r"\\x1b[31m", r"\033[K", r"\e[m", r"\u{1b}[32m", "#x1B[1m", "\u{241b}[0m"];
    for (text, masked) in secrets().filter(|case| !case.contains(['\x1b', '^']) && !case.contains("u001b")).map(expand)
    {
        for (place, spelt_colour) in (0..text.len()).zip(spelt_colours.iter().cycle()) {
            let coloured = |text: &str, colour: &str| format!("{}{colour}{}", &text[..place], &text[place..]);
            assert_eq!(Secrets::default().masked(&coloured(&text, "\x1b[0;1m")), coloured(&masked, "\x1b[0;1m"));
            // A backslash before a spelt colour is part of the colour. The lines of a key are not read twice.
            let is_key_of_many_lines = text.contains("PRIVATE KEY") && text.contains('\n');
            if !text[..place].ends_with('\\') && !is_key_of_many_lines {
                let mut shown = Secrets::default().masked(&coloured(&text, spelt_colour)).into_owned().into_bytes();
                shown.drain(place..place + spelt_colour.len());
                let is_hidden = shown.iter().zip(masked.bytes()).all(|(&shown, due)| due != STAR || shown == STAR);
                assert!(is_hidden, "{}", coloured(&text, spelt_colour));
            }
        }
    }
}

#[test]
fn secrets_are_masked_and_ordinary_text_stays() {
    for (text, masked) in secrets().chain(ORDINARY.iter().copied()).map(expand) {
        assert_eq!(Secrets::default().masked(&text), masked);
        let mut masker = Secrets::default().masker();
        let by_line: Vec<u8> = line::split(text.as_bytes()).flat_map(|raw| masker.lines(raw).into_owned()).collect();
        assert_eq!(String::from_utf8(by_line).unwrap(), masked);
    }
}

#[test]
fn an_unfinished_line_shows_little_of_a_secret() {
    for (text, masked) in secrets().filter(|case| !case.contains("PRIVATE") && !case.contains("\x1b]")).map(expand) {
        for end in 1..text.len() {
            let (shown, _) = Secrets::default().masker().unfinished(&text.as_bytes()[..end]);
            let leaked = shown.iter().zip(masked.bytes()).filter(|&(&shown, due)| due == STAR && shown != STAR).count();
            // The header of a JWT is no secret.
            assert!(leaked <= if text.contains("eyJ") { 24 } else { 11 }, "{}", &text[..end]);
        }
    }
}

#[test]
fn a_gitlab_line_that_another_stream_parts_shows_little_of_a_secret() {
    let time = "2026-03-03T14:05:00.123456Z";
    let is_one_line = |case: &&str| !case.contains("PRIVATE KEY") && !case.contains('\n') && !case.contains("\x1b]");
    for (text, masked) in secrets().filter(is_one_line).map(expand) {
        for cut in 1..text.len() {
            let (start, end) = text.split_at(cut);
            let mut masker = Secrets::default().masker();
            let mut shown = |prefix: String, piece: &str| {
                masker.lines(format!("{prefix}{piece}\n").as_bytes())[prefix.len()..][..piece.len()].to_vec()
            };
            let leaked = |shown: &[u8], due: &str| {
                shown.iter().zip(due.bytes()).filter(|&(&shown, due)| due == STAR && shown != STAR).count()
            };
            let first = shown(format!("{time} 01O 10%\r"), start);
            assert_eq!(shown(format!("{time} 01E "), "warning"), b"warning");
            let second = shown(format!("{time} 01O+"), end);
            assert!(leaked(&first, &masked) <= if text.contains("eyJ") { 24 } else { 11 }, "{start}");
            assert_eq!(leaked(&second, &masked[cut..]), 0, "{start} | {end}");
        }
    }
}

#[test]
fn a_pattern_of_the_config_sees_a_line_without_its_time() {
    let secrets = Secrets::new(&[r"^pin (?<secret>\d+)$".to_owned(), "acme-[0-9a-f]{4}".to_owned()]).unwrap();
    let (text, masked) = expand("2026-03-03T14:05:00.0000000Z pin «1234»\r\nspin 1234 «acme-»\x1b[1m«00ff»");
    assert_eq!(secrets.masked(&text), masked);
    assert!(Secrets::new(&["a*".to_owned()]).is_err());
}
