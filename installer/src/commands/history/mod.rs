//! `sealift-node history`: the record of the runs that have changed this node.

mod page;

use std::fmt;

use schemars::JsonSchema;
use sealift_bundle::cli::Output;
use sealift_host::Host;
use sealift_host::history::{self, Origin, Outcome, Run, UsedBundle};
use sealift_manifests::{Error, Result, prints, text};
use serde::Serialize;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The ID of a run, or `last`; without it, the runs are listed
    run: Option<String>,
}

/// Oldest first.
#[derive(Serialize, JsonSchema)]
struct Runs {
    runs: Vec<Listed>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Listed {
    id: String,
    operation: String,
    started_by: Origin,
    bundle: Option<UsedBundle>,
    accepted_findings: usize,
    outcome: Outcome,
}

#[derive(Serialize, JsonSchema)]
struct Shown(Run);

prints!("history": Runs, Shown);

pub fn run(host: &Host, args: &Args, output: Output) -> Result<()> {
    let ids = history::ids(host)?;
    let Some(wanted) = &args.run else {
        if output == Output::Html {
            return Err(Error::usage("a page shows one run, and none is named")
                .hint("add its ID, or `last`"));
        }
        let read = |id: &String| {
            history::read(host, id).inspect_err(|it| host.say(format!("warning: {it}"))).ok()
        };
        return output.print(&Runs { runs: ids.iter().filter_map(read).map(Listed::of).collect() });
    };
    let id = ids.iter().rev().find(|id| wanted == "last" || *id == wanted).ok_or_else(|| {
        Error::usage(format!("this node has no record of the run {wanted:?}"))
            .hint("`sealift-node history` lists its runs; that of a whole cluster is on the node that led it")
    })?;
    let run = history::read(host, id)?;
    match output {
        Output::Html => Output::write(&page::of(&run)),
        _ => output.print(&Shown(run)),
    }
}

impl Listed {
    fn of(Run { id, start, bundle, accepted, outcome, .. }: Run) -> Self {
        let (operation, started_by) = (start.operation, start.started_by);
        Self { id, operation, started_by, bundle, accepted_findings: accepted.len(), outcome }
    }
}

/// What heads a run, in text and on its page.
fn head(Run { start, ended, bundle, .. }: &Run) -> Vec<(&'static str, String)> {
    let Origin { user, host, command } = &start.started_by;
    let mut rows = vec![("Started", format!("{:.0}, by {user} on {host}", start.started))];
    rows.extend(ended.map(|ended| {
        let took = ended.duration_since(start.started).as_secs().max(0).unsigned_abs();
        ("Ended", format!("{ended:.0}, after {}", text::duration(took)))
    }));
    rows.push(("Command", command.clone()));
    rows.extend((start.command != *command).then(|| ("On this node", start.command.clone())));
    rows.push(("Installer", format!("sealift-node {}", start.installer)));
    if let Some(UsedBundle { name, version, digest, signers }) = bundle {
        rows.extend([("Bundle", format!("{name} {version}")), ("Manifest", digest.to_string())]);
        rows.extend(signers.iter().map(|signer| ("Signed by", signer.clone())));
    }
    rows
}

impl fmt::Display for Runs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.runs.is_empty() {
            return writeln!(f, "No run has been recorded on this node.");
        }
        writeln!(f, "{:18}  {:15}  {:10}  {:9}  BUNDLE", "ID (UTC)", "COMMAND", "USER", "OUTCOME")?;
        for Listed { id, operation, started_by, bundle, accepted_findings, outcome } in &self.runs {
            let bundle = bundle.as_ref().map(|it| format!("{} {}", it.name, it.version));
            let accepted = (*accepted_findings > 0)
                .then(|| text::count(*accepted_findings, "accepted finding"));
            let (user, rest) = (&started_by.user, text::list(bundle.into_iter().chain(accepted)));
            writeln!(
                f,
                "{}",
                format!("{id:18}  {operation:15}  {user:10}  {outcome:9}  {rest}").trim_end()
            )?;
        }
        Ok(())
    }
}

impl fmt::Display for Shown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(run) = self;
        let mut rows =
            vec![("Run", format!("{}: {}, {}", run.id, run.start.operation, run.outcome))];
        rows.extend(head(run));
        rows.extend(run.accepted.iter().map(|finding| ("Accepted", finding.to_string())));
        rows.extend(run.effects().into_iter().map(|effect| ("Effect", effect)));
        rows.extend(run.error.iter().map(|error| ("Message", error.to_string())));
        for (label, value) in rows {
            writeln!(f, "{label:13}{}", value.replace('\n', "\n             "))?;
        }
        run.plan.iter().try_for_each(|plan| write!(f, "\n{plan}"))?;
        if !run.steps.is_empty() {
            writeln!(f, "\nSteps, by their end:")?;
        }
        run.steps.iter().try_for_each(|step| {
            let how = if step.error.is_some() { "FAILED after" } else { "done in" };
            writeln!(
                f,
                "  {:.0} {}: {}: {how} {} s",
                step.ended, step.node, step.title, step.seconds
            )
        })
    }
}
