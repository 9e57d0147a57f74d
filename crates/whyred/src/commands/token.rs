//! Implements `whyred token`.

use anyhow::{Result, anyhow};
use whyred_service::{Token, TokenRequest};

use crate::args::TokenCommand;
use crate::config::Settings;
use crate::exit_status::ExitStatus;
use crate::render::{Output, sanitized};
use crate::target::operations::{ListTokens, RevokeToken};
use crate::{render, target};

pub(crate) fn token(command: TokenCommand, settings: &Settings, output: &Output) -> Result<ExitStatus> {
    match command {
        TokenCommand::Create { name, scope, repo } => {
            let repos = repo.try_into().map_err(|why| anyhow!("--repo: {why}"))?;
            let request = TokenRequest { name, scopes: scope, repos };
            let new = target::connect(settings)?.call(request)?;
            output.reply(&new, || format!("{}\n", new.token))?;
            output.note(&format!(
                "Made {}\nIt is not shown again. Commands take it from WHYRED_TOKEN.",
                described(&new.facts)
            ));
        }
        TokenCommand::List => {
            let list = target::connect(settings)?.call(ListTokens)?;
            output.reply(&list, || list.tokens.iter().map(|token| described(token) + "\n").collect())?;
            if list.tokens.is_empty() && !output.is_json {
                output.note("There is no token; make one with `whyred token create NAME --scope read`");
            }
        }
        TokenCommand::Revoke { id } => {
            let token = target::connect(settings)?.call(RevokeToken { id: Token::id_in(&id) })?;
            output.reply(&token, || format!("Revoked {}\n", described(&token)))?;
        }
    }
    Ok(ExitStatus::Done)
}

fn described(Token { id, name, scopes, repos, created, .. }: &Token) -> String {
    let scopes = Vec::from_iter(scopes.iter().map(|scope| scope.name())).join(", ");
    let repos = if repos.is_limited() { repos.to_string() } else { "all repositories".to_owned() };
    let parts: Vec<String> = name.iter().cloned().chain([scopes, repos, render::day(*created)]).collect();
    sanitized(&format!("{id}  {}", parts.join(" · "))).into_owned()
}
