//! Lists the pieces of advice that name a command, a flag or a parameter, each with its wording for a browser.
//!
//! Messages are written for the terminal and the API. The pages pass each through [`for_browser`].

use std::fmt;

/// A part of a message. It prints as the terminal and the API give it.
pub struct Advice {
    for_terminal: &'static str,
    for_browser: &'static str,
}

/// Defines each piece of advice as a constant, and the list of them all.
macro_rules! advice {
    ($($name:ident: $for_terminal:literal => $for_browser:literal,)*) => {
        $(pub const $name: Advice = Advice { for_terminal: $for_terminal, for_browser: $for_browser };)*
        const ALL: &[Advice] = &[$($name),*];
    };
}

advice! {
    CHECK: "run `whyred check`" => "ask whoever runs whyred to check the store",
    REINDEX: "run `whyred reindex`" => "ask whoever runs whyred to reindex the store",
    SEE_STATUS: "see `whyred status`" => "the Status page has more",
    ADD_LOGS: "add logs with `whyred ingest PATH`" => "logs are added on the Status page",
    GIVE_CONCLUSION: "if it failed, pass --conclusion failure" => "it may have passed in spite of this error",
    AS_LITERAL: "as literal text (--literal)" => "in quotes",
    FETCH_ADDRESS: "`whyred explain URL` explains it, and `whyred ingest URL` stores it"
        => "download its logs, and add them on the Status page",
    FETCH_FORK: "`whyred explain URL` fetches it" => "download its logs, and add them on the Status page",
    PASS_CURSOR: "cursor: pass the `next` of the page before, unchanged"
        => "the link to this page of results is damaged; search again",
    RANK_FAILURES: "rank them by runs, jobs or minutes with `sort`, and use search for the rest"
        => "the Search page takes the other stages",
}

impl fmt::Display for Advice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.for_terminal)
    }
}

/// Rewords the advice in a message for someone who has only a browser.
pub fn for_browser(message: &str) -> String {
    ALL.iter().fold(message.to_owned(), |message, advice| message.replace(advice.for_terminal, advice.for_browser))
}
