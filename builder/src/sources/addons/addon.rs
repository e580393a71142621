//! One addon, from its entry in the spec to its content and its images.

use sealift_manifests::addon::{Addon, Content};
use sealift_manifests::operator::Reach;
use sealift_manifests::spec::addons::{AddonSpec, Chart, Source};
use sealift_manifests::{Digest, Result, Version};
use serde_json::{Map, Value};

use super::discover::{Evidence, Finding};
use super::overrides::Overrides;
use super::report::Report;
use super::{
    Addons, Context, chart, decide, discover, helm, kustomize, lifetime, objects, operator,
    placeholders, target, warnings,
};

/// An addon that is ready, but for the user's word on its images.
struct Made {
    content: Content,
    /// Stands for the content in the lock.
    fingerprint: Digest,
    findings: Vec<Finding>,
    /// On every version of Kubernetes.
    objects: Vec<Value>,
}

/// What the making of one addon works with.
struct Work<'a, 'c> {
    context: &'a Context<'c>,
    entry: &'a AddonSpec,
    /// Of Kubernetes, while this addon is installed.
    versions: Vec<Version>,
    patches: Vec<Value>,
    overrides: Overrides,
    report: Report,
    addons: &'a mut Addons,
}

/// Makes the addon of `entry`, and adds it to `addons`.
pub fn add(context: &Context, entry: &AddonSpec, addons: &mut Addons) -> Result<()> {
    let versions = lifetime::versions(context.spec, context.hops, entry);
    let mut report = Report::new(&entry.name, Some(&entry.version), &versions);
    report.problems.extend(lifetime::unsupported(entry, &versions));
    let patches = kustomize::patches(context.directory, &entry.patches)?;
    let overrides = Overrides::new(&entry.image_overrides)?;
    let mut work = Work { context, entry, versions, patches, overrides, report, addons };
    let Made { content, fingerprint, findings, objects } = match &entry.source {
        Source::Manifests(locations) => {
            let (objects, comments) = objects::read(context, locations)?;
            work.objects(objects, comments)?
        }
        Source::Kustomize(directory) => {
            work.objects(kustomize::build(context, directory)?, Vec::new())?
        }
        Source::Chart(chart) => work.chart(chart)?,
    };

    let mut report = work.report;
    let question = operator::question(&objects, &addons.quiet_groups);
    let groups = operator::controlled_groups(&objects).map(String::from);
    addons.quiet_groups.extend(groups.filter(|_| question.is_none()));
    report.reach = Reach::of(&objects, &entry.namespace);
    let answer =
        entry.operator_images.as_ref().map(|it| operator::answer(context, it)).transpose()?;
    report.operator = question.filter(|_| answer.is_none());
    let answer = answer.unwrap_or_default();
    let started = answer.iter().map(|it| Finding::new(it, Evidence::Named, decide::ANSWERED));
    let findings = Vec::from_iter(findings.into_iter().chain(started));
    let accepted = [&entry.accept_images[..], &answer].concat();
    decide::decide(&findings, &accepted, &entry.ignore_images, &mut report);
    addons.pins.content.insert(report.title(), fingerprint);
    let images = addons.record(report);
    addons.list.push(Addon {
        name: entry.name.clone(),
        version: entry.version.clone(),
        place: entry.place,
        namespace: entry.namespace.clone(),
        content,
        images,
    });
    Ok(())
}

impl Work<'_, '_> {
    fn objects(&mut self, objects: Vec<Value>, comments: Vec<Finding>) -> Result<Made> {
        let mut objects = objects::distinct(objects, &self.entry.namespace)?;
        if !self.patches.is_empty() {
            let kustomize = self.context.programs.kustomize()?;
            self.report.warnings.extend(target::warnings(&self.patches, &objects));
            objects = kustomize::apply(kustomize, &objects, &self.kustomization(Vec::new()))?;
        }
        for object in &objects {
            placeholders::check(object).map_err(|error| error.about(objects::title(object)))?;
        }
        let before = discover::in_objects(&objects);
        let mut findings = before.clone();
        if self.overrides.rewrite(&before, &mut objects) {
            findings = discover::in_objects(&objects);
        }
        self.report.problems.extend(self.overrides.misses(&before, &findings, "a patch"));
        findings.extend(comments);
        findings.extend(discover::implied(&objects));
        self.report
            .problems
            .extend(lifetime::removed(&objects, &self.versions).map(|(_, why)| why));
        self.report.warnings.extend(warnings::of(&objects));

        let digest = self.keep(&objects::json(&objects))?;
        Ok(Made { content: Content::Objects(digest), fingerprint: digest, findings, objects })
    }

    fn chart(&mut self, chart: &Chart) -> Result<Made> {
        let values = chart::values(self.context.directory, &chart.values)?;
        let archive = chart::fetch(self.context, &chart.origin, &values)?;
        let helm = self.context.programs.helm()?;
        let entry = self.entry;
        let mut renderings = chart::render(
            helm,
            entry,
            chart,
            &archive,
            &values,
            &self.versions,
            &mut self.report.warnings,
        )?;
        let find = |renderings: &[chart::Rendering]| {
            Vec::from_iter(renderings.iter().flat_map(|one| discover::in_objects(&one.objects)))
        };
        let before = find(&renderings);
        let kustomization = self.kustomization(self.overrides.for_kustomize(&before));
        let is_patched = kustomization.as_object().is_some_and(|keys| !keys.is_empty());

        let mut findings = before.clone();
        if is_patched {
            let kustomize = self.context.programs.kustomize()?;
            let filled = placeholders::with_samples(&kustomization);
            let release = helm::version(self.context.spec);
            let given = Vec::from_iter(renderings.iter().flat_map(|one| one.split(release).0));
            self.report.warnings.extend(target::warnings(&self.patches, &given));
            renderings = chart::Rendering::patched(&renderings, release, |own| {
                kustomize::apply(kustomize, own, &filled)
            })?;
            findings = find(&renderings);
        }
        let declared = archive.declared_images(&before);
        let before = [before, declared.clone()].concat();
        self.report.problems.extend(self.overrides.misses(&before, &findings, "its `values`"));
        findings.extend(declared.into_iter().map(|finding| self.overrides.applied(finding)));
        let optional = chart::behind_apis(helm, entry, chart, &archive, &values, &self.versions);
        let optional =
            optional.into_iter().filter(|it| before.iter().all(|own| own.text != it.text));
        findings.extend(optional.map(|finding| self.overrides.applied(finding)));
        chart::open_patch_releases(&renderings, self.context.hops, &mut findings);
        self.report.warnings.extend(archive.image_behind_lookup().map(|template| {
            format!("{template} uses `lookup`, so it may run other images in a cluster: list any under `acceptImages`")
        }));

        for chart::Rendering { version, objects, .. } in &renderings {
            let later = Vec::from_iter(self.versions.iter().copied().filter(|own| own >= version));
            for (api, why) in lifetime::removed(objects, &later) {
                if archive.asks_for(api) && lifetime::is_gone(api, *version) {
                    self.report.warnings.insert(format!(
                        "it uses {api} if the cluster has it, which `helm template` wrongly assumes"
                    ));
                } else {
                    self.report.problems.insert(why);
                }
            }
            self.report.warnings.extend(warnings::of(objects));
            findings.extend(discover::implied(objects));
        }

        let values = self.keep(&objects::json(&values))?;
        let kustomization =
            is_patched.then(|| self.keep(&objects::json(&kustomization))).transpose()?;
        let parts = [archive.fingerprint, values].into_iter().chain(kustomization);
        let fingerprint = Digest::of(String::from_iter(parts.map(|part| part.hex())));
        let content = Content::Chart { archive: self.keep(&archive.bytes)?, values, kustomization };
        let objects = renderings.into_iter().flat_map(|it| it.objects).collect();
        Ok(Made { content, fingerprint, findings, objects })
    }

    fn kustomization(&self, images: Vec<Value>) -> Value {
        let keys = [("patches", self.patches.clone()), ("images", images)];
        let used = keys.into_iter().filter(|(_, list)| !list.is_empty());
        Map::from_iter(used.map(|(key, list)| (key.to_owned(), list.into()))).into()
    }

    fn keep(&mut self, bytes: &[u8]) -> Result<Digest> {
        let stored = self.context.fetcher.cache.put(bytes)?;
        self.addons.content.push(stored);
        Ok(stored.digest)
    }
}
