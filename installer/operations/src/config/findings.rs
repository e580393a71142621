//! What the installed programs say to a change, asked before it is made.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::time::Duration;

use sealift_engine::finding::Finding;
use sealift_host::{Command, Host};
use sealift_manifests::cluster_config::Layer;
use sealift_manifests::component::Component;
use sealift_manifests::manifest::Binary;
use sealift_manifests::{ImageRef, IoContext, Result, text};
use sealift_this_node::kubelet::{Unit, trial};
use sealift_this_node::runtime::Runtime;
use sealift_this_node::static_pods::container::{flags_in, image_of, main_index, tag_of, words};
use sealift_this_node::{ThisNode, static_pods};
use serde_json::Value;

use super::change::Change;
use super::{CHECK, HAND_EDITS};

const CORRECT: &str = "correct the configuration";
pub const ADOPT: &str = "keep them with `sealift-node config adopt` and `config apply`. Only if they are meant to go, as after a change to kubeadm's ConfigMaps, pass this id to --skip-check";

/// `arriving` are the files that a bundle puts on the node first.
pub fn of(node: &ThisNode, change: &Change, arriving: &[&str]) -> Result<Vec<Finding>> {
    let mut findings = volumes(&node.host, &change.layer, arriving);
    for file in change.changed() {
        findings.extend(match file.component {
            Some(component) => {
                match of_release(component, &file.next, tag_of(component, &file.now).as_deref()) {
                    None => of_pod(node, component, &file.next, true)?,
                    refused => refused,
                }
            }
            None => {
                let kubelet = node.command(Binary::Kubelet).args(&change.unit.args);
                of_kubelet(&node.host, kubelet, &file.next)?
            }
        });
    }
    findings.extend(of_unit(node, change)?);
    let mut findings = Vec::from_iter(findings.into_iter().map(|it| it.named(CHECK)));
    for file in &change.files {
        let lost = file.lost_edits();
        if !lost.is_empty() {
            let message = format!("this would erase edits to {}:\n{lost}", file.path().display());
            findings.push(Finding::new(message, ADOPT).named(HAND_EDITS));
        }
    }
    Ok(findings)
}

/// A patch may not choose a component's release: that would go without a snapshot or an order, and
/// could be a downgrade. `expected` is the tag without it.
pub fn of_release(
    component: Component,
    patched: &Value,
    expected: Option<&str>,
) -> Option<Finding> {
    let image = image_of(component, patched).filter(|image| image.tag() != expected)?;
    let instead = match component {
        Component::Etcd => {
            "; to choose etcd's release, set `etcd.local.imageTag` in kubeadm-config before an upgrade"
        }
        _ => "",
    };
    let expected = expected.unwrap_or("its own image");
    let message = format!("a patch holds {component} at {image}, in place of {expected}");
    Some(Finding::new(message, format!("take the image out of the patch{instead}")))
}

/// What keeps the kubelet from going by its new configuration.
pub fn of_unit(node: &ThisNode, change: &Change) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    let has_settings = !change.layer.clone().split().1.is_empty();
    findings.extend(change.unit.own_config(&node.host).filter(|_| has_settings).map(|own| {
        Finding::new(
            format!("the kubelet reads {} and not kubeadm's file, so the configuration's kubelet settings would have no effect", own.display()),
            "take them out, and set them in that file; with kubespray, in its inventory",
        )
    }));
    findings.extend(change.overriding().iter().map(|flag| {
        Finding::new(
            format!("the kubelet's unit gives --{flag}, which wins over the configuration"),
            "take it out of the unit (see `systemctl cat kubelet`), and run `systemctl daemon-reload`",
        )
    }));
    // Files are edited by pattern, so the result is held to what was meant.
    if !only_flags_went(&Unit::read(&node.host)?.args, change) {
        let files = text::list(change.environment.keys().map(|path| path.display()));
        let flags = text::list(change.superseded.iter().map(|it| format!("--{}", it.flag)));
        let message = format!("the deprecated flags cannot be taken out of {files} safely");
        findings.push(Finding::new(message, format!("take out {flags} by hand")));
    }
    for file in change.files.iter().filter(|file| file.component.is_none()) {
        findings.extend(checkpoints(&node.host, &change.unit, &file.next)?);
    }
    Ok(findings)
}

/// A kubelet does not start with another policy than its checkpoint has, and a trial ends too early to tell.
fn checkpoints(host: &Host, unit: &Unit, config: &Value) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    for (manager, default) in [("cpu", "none"), ("memory", "None")] {
        let path = Path::new(unit.flag("root-dir").unwrap_or("/var/lib/kubelet"))
            .join(format!("{manager}_manager_state"));
        let saved: Value = serde_json::from_slice(&host.read_if_exists(&path)?.unwrap_or_default())
            .unwrap_or_default();
        let (field, flag) =
            (format!("{manager}ManagerPolicy"), format!("{manager}-manager-policy"));
        let next = unit
            .flag(&flag)
            .or(config[&field].as_str().filter(|it| !it.is_empty()))
            .unwrap_or(default);
        let is_known = unit.flag("config-dir").is_none() || config[&field].is_string();
        if let Some(old) = saved["policyName"].as_str().filter(|old| is_known && *old != next) {
            findings.push(Finding::new(
                format!("{field} would be {next}, and the kubelet's checkpoint is for {old}"),
                format!("drain the node and delete {}", path.display()),
            ));
        }
    }
    Ok(findings)
}

fn only_flags_went(before: &[String], change: &Change) -> bool {
    let others = |args: &[String]| {
        let words = Vec::from_iter(args.iter().map(String::as_str));
        let mut flags = flags_in(&words);
        flags.retain(|it| {
            change.superseded.iter().any(|gone| gone.flag == it.name.replace('_', "-"))
        });
        let is_other = |at: &usize| flags.iter().all(|flag| !flag.words.contains(at));
        Vec::from_iter((0..args.len()).filter(is_other).map(|at| args[at].clone()))
    };
    others(before) == others(&change.unit.args)
}

pub fn volumes(host: &Host, layer: &Layer, arriving: &[&str]) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (_, key, pod) in layer.pods() {
        for volume in &pod.volumes {
            let is_made =
                volume.path_type.as_ref().map_or(!volume.read_only, |it| it.ends_with("OrCreate"));
            let arrives =
                arriving.iter().any(|file| Path::new(file).starts_with(&volume.host_path));
            if !is_made && !arrives && !host.exists(&volume.host_path) {
                findings.push(Finding::new(
                    format!("{key}.volumes[{}]: {} does not exist", volume.name, volume.host_path),
                    "put it on every control-plane node, by hand or with the spec's `files`",
                ));
            }
        }
    }
    findings
}

/// The kubelet loads and validates `config`, and stops there. Returns its log and its objection.
pub fn try_kubelet(
    host: &Host,
    kubelet: Command,
    config: &Value,
) -> Result<(String, Option<String>)> {
    let scratch = host.scratch()?;
    let path = scratch.path().join("config.yaml");
    fs::write(&path, config.to_string()).at("write", &path)?;
    trial::ask(host, kubelet.arg(format!("--config={}", path.display())))
}

pub fn of_kubelet(host: &Host, kubelet: Command, config: &Value) -> Result<Option<Finding>> {
    let (said, objection) = try_kubelet(host, kubelet, config)?;
    // Of a field that it does not know, it only warns.
    let unknown = said
        .split("unknown field ")
        .skip(1)
        .filter_map(|rest| rest.trim_start_matches(['\\', '"']).split(['\\', '"']).next());
    let unknown = BTreeSet::from_iter(unknown);
    let objection = match unknown.is_empty() {
        true => objection,
        false => Some(format!("it has no field {}", text::list(unknown))),
    };
    Ok(objection
        .map(|it| Finding::new(format!("the kubelet rejects its configuration: {it}"), CORRECT)))
}

/// The component's own image parses its flags, prints its version and ends. An image that has yet
/// to be staged cannot be asked.
pub fn of_pod(
    node: &ThisNode,
    component: Component,
    manifest: &Value,
    is_staged: bool,
) -> Result<Option<Finding>> {
    let found = |message: String| Ok(Some(Finding::new(message, CORRECT)));
    let Some(at) = main_index(component, manifest) else {
        return found(format!("after its patches, {component} has no container of that name"));
    };
    let container = &manifest["spec"]["containers"][at];
    let image: ImageRef = container["image"].as_str().unwrap_or_default().parse()?;
    let runtime = Runtime::find(&node.host)?;
    if !runtime.images()?.contains_key(&image.lookup_name()) {
        let lack = Finding::new(format!("{component}: this node lacks {image}"), CORRECT);
        return Ok(is_staged.then_some(lack));
    }
    let argv =
        [words(&container["command"]), words(&container["args"]), vec!["--version"]].concat();
    // Another program may take no such flag, and only the kubelet fills in variables.
    if !Path::new(argv[0]).ends_with(component.name())
        || argv.iter().any(|word| word.contains("$("))
    {
        return Ok(None);
    }
    let argv = Vec::from_iter(argv.into_iter().map(String::from));
    let ask = |argv: &[String]| runtime.run_once(&image, &[], argv, Duration::from_secs(60));
    let Err(error) = ask(&argv) else { return Ok(None) };
    // The error quotes the command line first, which may hold secrets.
    let said = error.message.rsplit_once("--version` ").map_or(&*error.message, |it| it.1);
    let cause = said.lines().find(|line| ["Error:", "err="].iter().any(|it| line.contains(it)));
    let cause = match cause {
        Some(cause) => cause.to_owned(),
        None => {
            // etcd buries the cause under its usage, so each new flag is tried alone.
            let with = |flag: &[String]| ask(&[&argv[..1], flag, &["--version".into()]].concat());
            with(&[])?;
            let now = static_pods::read(&node.host, component)?.unwrap_or_default();
            let known = now.main_container().map_or(&[][..], |container| &container.command);
            let words = Vec::from_iter(argv.iter().map(String::as_str));
            let mut flags = flags_in(&words);
            flags.retain(|it| {
                !known.contains(&argv[it.words.start]) && with(&argv[it.words.clone()]).is_err()
            });
            text::list(flags.iter().map(|flag| format!("--{}", flag.name)))
        }
    };
    found(format!("{component} {} rejects its flags: {cause}", image.tag().unwrap_or_default()))
}
