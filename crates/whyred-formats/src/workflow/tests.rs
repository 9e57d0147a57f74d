//! Tests that jobs get their matrix axes from workflow files.

use super::*;

const CI: &str = r"
on: [push]
jobs:
  build:
    strategy:
      matrix:
        os: [linux, mac]
        py: [3.10, '3.12']
        cc: [{c: gcc, flags: ''}, {c: clang, flags: OFF}]
        exclude: [{os: MAC, cc: {c: gcc}}]
        include:
          - {os: linux, image: debian}
          - {note: old, os: bsd}
  test:
    name: Test ${{ matrix.os }}
    strategy: {matrix: {os: [linux], shard: [1, 2]}}
  labelled:
    name: ${{ matrix.os }} at ${{ github.ref }}
    strategy: {matrix: {os: [linux, mac]}}
  computed:
    strategy: {matrix: {os: '${{ fromJSON(needs.plan.outputs.os) }}', py: [3]}}
  twin:
    strategy: {matrix: {os: [linux]}}
  computed-twin:
    name: twin
    strategy: {matrix: '${{ fromJSON(needs.plan.outputs.all) }}'}
  long:
    strategy:
      matrix:
        size: [small, big]
        text: [LONG]
        last: [x]
        include: [{size: huge, text: LONG, last: x}, {size: huge, text: LONG, last: y}]
  call:
    strategy: {matrix: {gpu: [a]}}
    uses: ./.github/workflows/called.yml
    with: {device: '${{ matrix.gpu }}0'}
  remote:
    strategy: {matrix: {gpu: [a]}}
    uses: acme/shared/.github/workflows/x.yml@v1
";
const CALLED: &str = r"
on: {workflow_call: {inputs: {device: {type: string}, mode: {default: fast}}}}
jobs:
  run:
    strategy: {matrix: {on: [{device: '${{ inputs.device }}', mode: '${{ inputs.mode }}'}]}}
  again:
    uses: ./.github/workflows/called.yml
";
const GITLAB: &str = "
spec: {inputs: {}}
---
.base: {script: [make]}
deploy:
  script: [!reference [.base, script]]
  parallel: {matrix: [{CLOUD: aws, ZONE: [a, b]}, {CLOUD: gcp}]}
";

#[test]
fn names_get_the_axes_that_are_certain() {
    let long = "l".repeat(100);
    let files =
        [("w/ci.yml", CI.replace("LONG", &long)), ("w/called.yml", CALLED.into()), (".gitlab-ci.yml", GITLAB.into())];
    let files = HashMap::from(files);
    let workflows = Workflows::load(files.keys().copied(), 1000, |path| files.get(path).cloned());
    assert_eq!(workflows.problems, []);
    let cut = |size: &str| Matrix::truncate_part(&format!("long ({size}, {long}, x)"));
    for (name, expected) in [
        ("build (linux, 3.1, gcc)", "os=linux py=3.1 cc.c=gcc image=debian"),
        ("build (mac, 3.12, clang, OFF)", "os=mac py=3.12 cc.c=clang cc.flags=OFF"),
        ("build (mac, 3.12, gcc)", ""),
        ("build (bsd, old)", "os=bsd note=old"),
        ("build (linux, 3.13, gcc)", ""),
        ("Test linux", "os=linux"),
        ("Test ${{ matrix.os }}", ""),
        ("mac at refs/heads/main", "os=mac"),
        ("twin (linux)", ""),
        ("computed (linux, 3)", ""),
        (&cut("big"), &format!("size=big text={long} last=x")),
        (&cut("huge"), &format!("size=huge text={long}")),
        ("call (a) / run (a0, fast)", "gpu=a on.device=a0 on.mode=fast"),
        ("run (a0, fast)", ""),
        ("remote (a) / anything (b)", "gpu=a"),
        ("deploy: [aws, b]", "CLOUD=aws ZONE=b"),
        ("deploy: [gcp]", "CLOUD=gcp"),
    ] {
        let mut record = Record::default();
        record.stated.name = Some(name.to_owned());
        workflows.apply_to(&mut record);
        let axes = record.api.matrix.unwrap_or_default().axes;
        assert_eq!(
            axes.iter().map(|(axis, value)| format!("{axis}={value}")).collect::<Vec<_>>().join(" "),
            expected,
            "{name}"
        );
    }
}

#[test]
fn aliases_that_multiply_are_refused() {
    let levels = (1..12).map(|level| format!("l{level}: &l{level} [{}]\n", format!("*l{}, ", level - 1).repeat(9)));
    let text = format!("l0: &l0 [x]\n{}", levels.collect::<String>());
    assert_eq!(Workflows::load(["bomb.yml"], 1000, |_| Some(text.clone())).problems.len(), 1);
}
