//! The secrets that are known by their looks.

/// One kind of secret. Its patterns know only ASCII, and start where one of its leads does.
pub(super) struct Shape {
    pub(super) leads: &'static [&'static str],
    /// Its first group is the secret. What comes before stays, and tells a reader what was there.
    pub(super) whole: &'static str,
    /// The same, for so much of it as an unfinished line may end in.
    pub(super) begun: &'static str,
    /// Its lead also occurs within longer words and in encoded data.
    pub(super) must_start_word: bool,
}

pub(super) const SHAPES: [Shape; 11] = [
    Shape {
        leads: &["ghp_", "gho_", "ghu_", "ghs_", "ghr_"],
        // An installation's token may also be its app's number and a JWT.
        whole: r"gh._([0-9]+_eyJ[\w.-]{30,}|[A-Za-z0-9]{36,})",
        begun: r"gh._([\w.-]{8,})",
        must_start_word: false,
    },
    Shape {
        leads: &["github_pat_"],
        whole: r"github_pat_([A-Za-z0-9]{20,}_[A-Za-z0-9]{30,}|\w{82,})",
        begun: r"github_pat_([0-9]\w{7,})",
        must_start_word: false,
    },
    Shape {
        leads: &[
            "glpat-",
            "gloas-",
            "gldt-",
            "glrt-",
            "glrtr-",
            "glcbt-",
            "glptt-",
            "glft-",
            "glimt-",
            "glagent-",
            "glsoat-",
            "glffct-",
            "glwt-",
            "GR1348941",
        ],
        whole: r"(?:gl[a-z]+-|GR1348941)([\w-]{20,}(?:\.[0-9a-z]{2}\.[0-9a-z]{9}|\.[0-9a-z]{9})?)",
        begun: r"(?:gl[a-z]+-|GR1348941)([\w.-]{8,})",
        must_start_word: true,
    },
    Shape {
        leads: &["AKIA", "ASIA"],
        whole: r"A[KS]IA([A-Z0-9]{16})\b",
        begun: r"A[KS]IA([A-Z0-9]{10,16})",
        must_start_word: true,
    },
    // These have no shape of their own, only a name.
    Shape {
        leads: &[
            "SECRET_ACCESS_KEY",
            "secret_access_key",
            "secret-access-key",
            "ecretAccessKey",
            "AWS_SECRET_KEY",
            "aws_secret_key",
            "Secret Access Key",
            "SESSION_TOKEN",
            "session_token",
            "session-token",
            "essionToken",
            "-Security-Token",
            "-security-token",
        ],
        whole: r#"[\w-]+(?: Access Key(?: \[\S+\])?)?\\?["']?(?:[ \t]*(?:=>|[:=>])[ \t]*|[ \t]+)\\?["']?([A-Za-z0-9/+][A-Za-z0-9/+=%]{39,})"#,
        begun: r#"[\w-]+(?: Access Key(?: \[\S+\])?)?\\?["']?[ \t]*(?:=>|[:=>])[ \t]*\\?["']?([A-Za-z0-9/+=%]{10,})"#,
        must_start_word: false,
    },
    Shape {
        leads: &["xoxb-", "xoxp-", "xoxa-", "xoxr-", "xoxs-", "xoxe-", "xoxc-", "xapp-"],
        whole: r"x[a-z]{3}-([0-9]+-[A-Za-z0-9-]{10,})",
        begun: r"x[a-z]{3}-([0-9][A-Za-z0-9-]{7,})",
        must_start_word: true,
    },
    Shape {
        leads: &["hooks.slack.com/"],
        whole: r"hooks\.slack\.com/(?:services|workflows|triggers)/([A-Z0-9]{8,}/[A-Za-z0-9/]{20,})",
        begun: r"hooks\.slack\.com/(?:services|workflows|triggers)/([A-Za-z0-9/]{8,})",
        must_start_word: false,
    },
    Shape {
        leads: &["npm_"],
        whole: r"npm_([A-Za-z0-9]{36,})",
        begun: r"npm_([A-Za-z0-9]{12,})",
        must_start_word: true,
    },
    Shape {
        leads: &["eyJ"],
        whole: r"eyJ([\w-]{8,}={0,2}\.e[wy][\w-]{8,}={0,2}\.[\w-]*)",
        begun: r"eyJ([\w-]{8,}\.e[\w.-]*)",
        must_start_word: false,
    },
    // A password in a URL. One that starts as a variable or a placeholder does is none.
    Shape {
        leads: &["://", r":\/\/"],
        whole: r#":\\?/\\?/[^\s/:"'<>\\\x1b\[,]*:((?:[^\s/"'<>\\\x1b$*{\[%@]|%[0-9A-Fa-f]{2})[^\s/"'<>\\\x1b]*)@[\w\[$]"#,
        begun: r#":\\?/\\?/[^\s/:"'<>\\\x1b\[,]*:([0-9]*[A-Za-z][^\s/"'<>\\\x1b@]{3,})@?"#,
        must_start_word: false,
    },
    Shape {
        leads: &["whyred_"],
        whole: r"whyred_([0-9a-f]{8}_[0-9a-f]{64})",
        begun: r"whyred_([0-9a-f]{8}_[0-9a-f]*)",
        must_start_word: false,
    },
];

/// Ordinary text that has one of those shapes, from its lead on.
pub(super) const LOOKALIKES: [&str; 4] = [
    // A port before a query.
    r"://[^\s/:]*:[0-9]+[?#]",
    // A tag before a digest or a version.
    r"://[^\s/@]*@(?:sha256:|[0-9]+\.[0-9]+\.[0-9]+(?:[^.0-9]|\z))",
    r"gl[a-z]+(?:-[a-z]+){3,}\b",
    // A path after a name.
    r"[\w-]+[ \t]+[a-z0-9]*(?:/[a-z0-9]+){3}",
];
