"""What a jail gets of an image, and what an image cannot do to the jail or the host."""

import os
import shutil
import stat
import subprocess

import pytest

import harness
import rootless
from harness import OTHER_USER, USER, Refused, give, output, wait_until
from images_support import image_fixture, make_bundle, make_busybox, write  # noqa: F401
from sessions_support import Session

HIDES_ENV = [{"name": "p", "text": '{"extends": "workspace", "hide": ["**/.env*"]}'}]


def refusal(supervisor, **fields):
    with pytest.raises(Refused) as refused:
        supervisor.run(["true"], **fields)
    return f"{refused.value.name}: {refused.value.message}"


def readable(supervisor, *paths, **fields):
    """Those of `paths` that the jail can read."""
    script = 'for path; do ! cat "$path" >/dev/null 2>&1 || echo "$path"; done'
    return output(supervisor.sh(script, *paths, **fields)).split()


def snapshot(top):
    return {path: path.lstat().st_ctime_ns for path in [top, *top.rglob("*")]}


@pytest.mark.guest
def test_the_image_replaces_the_system_folders(supervisor, image, workspace, uid):
    before = snapshot(give(image, uid or 0))
    receipt = supervisor.sh("""set -e
        /app/main; /opt/tool/bin/hello; ls /; ls /usr/bin; whoami; hostname -i
        echo >/dev/null >/tmp/f >/var/tmp/f >/dev/shm/f >$HOME/f >made
        test -e /proc/self/status -a -d /sys/devices/system/cpu -a -f /etc/resolv.conf""",
                            rootfs=image, workspace=workspace, workspaceAt="/w", uid=uid)
    assert output(receipt).split() == (
        "onehello app bin dev etc jail opt proc sys tmp usr var w env tooljail 127.0.0.1".split())
    assert receipt["warnings"] == [] and (workspace / "made").stat().st_uid == (uid or 0)
    assert snapshot(image) == before


def test_it_is_read_only_even_to_its_owner(supervisor, image, uid):
    give(image, uid or 0)
    script = "for path in /new /etc/new /etc/name /app/new /app/main; do touch $path || :; done"
    assert supervisor.sh(script, rootfs=image, uid=uid)["stderr"]["text"].count("Read-only") == 5


@pytest.mark.needs_root
def test_a_private_tree_is_its_owners_alone(supervisor, scratch):
    bundle = give(make_bundle(scratch / "bundle", []), USER)
    subprocess.run(["chmod", "-R", "go-rwx", bundle], check=True)
    for uid in [None, USER]:
        assert output(supervisor.run(["/app/main"], rootfs=bundle, uid=uid)) == "one"
    for named in [bundle, bundle / "rootfs"]:
        assert "Permission denied" in refusal(supervisor, rootfs=named, uid=OTHER_USER)


@pytest.mark.needs_root
def test_the_tool_reads_only_what_its_caller_can(supervisor, image):
    paths = ["/etc/shadow", "/etc/mine", "/app/closed/file", "/etc/ssh/key", "/app/for-others"]
    write(image / "etc/shadow", mode=0o600)
    give(write(image / "etc/mine", mode=0o600), USER)
    write(image / "app/closed/file").parent.chmod(0o700)
    write(image / "etc/ssh/key").parent.chmod(0o700)  # the jail has a folder of its own there
    give(write(image / "app/for-others", mode=0o604), 0, USER)
    assert readable(supervisor, *paths, rootfs=image) == paths[:1] + paths[2:]
    assert readable(supervisor, *paths, rootfs=image, uid=USER) == ["/etc/mine"]


@pytest.mark.needs_root
def test_hiding_a_file_does_not_open_a_strangers_folder_to_roots_tool(supervisor, image):
    home = give(write(image / "home/other/file").parent, OTHER_USER)
    for mode, expected in [(0o755, ["/home/other/file"]), (0o700, [])]:
        home.chmod(mode)
        for hide in [[], [home / "key"]]:
            assert readable(supervisor, "/home/other/file", rootfs=image, hide=hide) == expected


def test_links_resolve_inside(supervisor, scratch, image):
    outside = write(scratch / "outside", "host")
    names = ["top", "etc/link", "app/link"]
    for name in names:
        (image / name).symlink_to(outside)
    (image / "up").symlink_to("../outside")
    (image / "inner").symlink_to("/etc/name")
    assert all((image / name).read_text() == "host" for name in [*names, "up"])
    assert readable(supervisor, *(f"/{name}" for name in [*names, "up", "inner"]),
                    rootfs=image) == ["/inner"]


def test_devices_and_setuid_bits_do_nothing(supervisor, image):
    for name in ["zero", "app/zero"]:
        os.mknod(image / name, stat.S_IFCHR, os.makedev(1, 5))
        (image / name).chmod(0o666)
    shutil.copy("/bin/busybox", image / "app/busybox")
    give(image / "app/busybox", OTHER_USER).chmod(0o6755)
    with open(image / "app/zero", "rb") as device:
        assert device.read(1) == b"\0"
    receipt = supervisor.sh("""head -c1 /zero /app/zero >/dev/null; grep ' /app ' /proc/mounts
        /app/busybox grep -E '^[UG]id' /proc/self/status""", rootfs=image, uid=USER)
    mount, *ids = output(receipt).splitlines()
    assert {"ro", "nosuid", "nodev"} <= set(mount.split()[3].split(","))
    assert len(ids) == 2 and str(OTHER_USER) not in "".join(ids)
    assert receipt["stderr"]["text"].splitlines() == [
        "head: /zero: No such file or directory", "head: /app/zero: Permission denied"]


def test_links_where_the_jail_mounts_steer_nothing(supervisor, scratch, image, workspace):
    target = scratch / "target"
    target.mkdir()
    for name in ["proc", "dev", "sys", "tmp", "jail", "var/tmp", "w", "etc/passwd", "etc/hosts"]:
        (image / name).parent.mkdir(exist_ok=True)
        (image / name).symlink_to(target)
    receipt = supervisor.sh("touch /tmp/f /var/tmp/f /w/f && whoami && test -d /proc/self/fd",
                            rootfs=image, workspace=workspace, workspaceAt="/w")
    assert output(receipt) == "tooljail\n" and (workspace / "f").exists()
    assert list(target.iterdir()) == []


@pytest.mark.parametrize("name", ["etc/ssh", "var", "srv"])
def test_a_link_on_the_way_to_a_mount_is_refused(supervisor, scratch, image, workspace, name):
    target = scratch / "target"
    target.mkdir()
    fields = {"rootfs": image, "workspace": workspace, "workspaceAt": "/srv/w"}
    output(supervisor.run(["true"], **fields))
    (image / name).symlink_to(target)
    assert f"the image's /{name} is no folder" in refusal(supervisor, **fields)
    assert list(target.iterdir()) == []


def test_a_folder_that_keeps_turning_into_a_link_shows_nothing_outside(supervisor, scratch, image):
    target = write(scratch / "target/secret").parent
    (image / "spare").symlink_to(target)
    swap = "import ctypes\nwhile True: ctypes.CDLL(None).renameat2(-100, b'app', -100, b'spare', 2)"
    busy = [f"Busy: the image's /{name} changed while it was opened" for name in ("app", "spare")]
    seen = []
    with subprocess.Popen(["/usr/bin/python3", "-c", swap], cwd=image) as swapper:
        try:
            while len(seen) < 100:
                try:
                    receipt = supervisor.sh("ls /app/ /spare/; :", rootfs=image)
                except Refused as refused:
                    assert str(refused) in busy
                    continue
                if receipt["outcome"] != "setup_failed":
                    seen.append(output(receipt))
        finally:
            swapper.kill()
    assert "main" in "".join(seen) and "secret" not in "".join(seen)


@pytest.mark.parametrize("at", ["/app", "/opt/tool/src", "/usr/src/app"])
def test_the_workspace_may_go_anywhere_in_it(supervisor, image, workspace, at):
    receipt = supervisor.sh("touch made; pwd; ls; /opt/tool/bin/hello", rootfs=image,
                            workspace=workspace, workspaceAt=at)
    assert output(receipt).split() == [at, "made", "hello"]


def test_grants_keep_their_paths_and_links(supervisor, scratch, image):
    file = write(scratch / "data/file")
    (scratch / "alias").symlink_to("data")
    paths = [str(file), f"{scratch}/alias/file", "/etc/debian_version", "/etc/name"]
    assert readable(supervisor, *paths, rootfs=image) == paths[3:]
    assert readable(supervisor, *paths, rootfs=image, read=[scratch / "alias", paths[2]]) == paths


def test_hidden_paths_are_left_out(supervisor, image):
    paths = ["/.netrc", "/app/by-host", "/opt/by-image", "/bin/by-link", "/bin/by-both",
             "/app/deep/.env.local"]
    for path in paths:
        write(image / path[1:])
    (image / "sbin").symlink_to("/bin")
    assert readable(supervisor, *paths, rootfs=image) == paths[1:]
    assert readable(supervisor, *paths, "/app/main", rootfs=image,
                    hide=[image / "app/by-host", "/opt/by-image", "/sbin/by-link",
                          image / "sbin/by-both"],
                    policyFiles=HIDES_ENV) == ["/app/main"]
    assert "is hidden" in refusal(supervisor, rootfs=image, hide=[image.parent])


@pytest.mark.parametrize("target", ["/opt/secret", "../opt/secret"])
def test_a_wildcard_hides_what_its_match_leads_to_in_the_image(supervisor, image, target):
    write(image / "opt/secret")
    (image / "app/.env").symlink_to(target)
    paths = ["/app/.env", "/opt/secret", "/app/main"]
    assert readable(supervisor, *paths, rootfs=image) == paths
    assert readable(supervisor, *paths, rootfs=image, policyFiles=HIDES_ENV) == paths[2:]


@pytest.mark.parametrize("target", ["/dev/null", "/dev", "/sys", "/etc/hosts"])
def test_a_hidden_link_covers_nothing_of_the_jails_own(supervisor, image, target):
    (image / "app/.env").symlink_to(target)
    script = "cat /etc/hosts /sys/fs/cgroup/cgroup.procs >/dev/null"
    for fields in [{"policyFiles": HIDES_ENV}, {"hide": [image / "app/.env"]}]:
        output(supervisor.sh(script, rootfs=image, **fields))
    assert supervisor.sh(script, rootfs=image, hide=["/etc/hosts"])["exitCode"] == 1


def test_a_hidden_path_that_the_host_replaces_or_makes_stays_out_of_a_session(supervisor, image):
    write(image / "app/old")
    with Session(supervisor, rootfs=image, hide=[image / "app/old", image / "app/new"]) as session:
        (image / "app/old").unlink()
        for name in ["app/old", "app/new", "opt/tool/control"]:
            write(image / name)
        assert session.out("ls /app; ls /opt/tool").split() == ["main", "bin", "control"]


@pytest.mark.parametrize("hidden", ["/opt/tool/bin/key", "/opt/./tool/bin/key", "/link/key"])
def test_a_missing_path_that_is_hidden_by_the_images_name_stays_out(supervisor, image, hidden):
    (image / "link").symlink_to("/opt/tool/bin")
    write(image / "app/file")
    with Session(supervisor, rootfs=image, hide=[hidden, "/app/file/key"]) as session:
        (image / "app/file").unlink()
        for name in ["opt/tool/bin/key", "app/file/key", "usr/bin/control"]:
            write(image / name, name)
        script = "cat /opt/tool/bin/key /app/file/key /usr/bin/control"
        assert session.sh(script)["stdout"]["text"] == "usr/bin/control"


def test_the_supervisors_files_are_left_out(start_supervisor, image):
    write(image / "srv/control")
    supervisor = start_supervisor(state_dir=image / "srv/state", socket=image / "srv/socket")
    assert output(supervisor.run(["ls", "/srv"], rootfs=image)) == "control\n"
    assert "is hidden" in refusal(supervisor, rootfs=image / "srv/state")


@pytest.mark.needs_root
def test_the_hosts_own_root(start_supervisor, scratch, workspace):
    """All of it is in a folder that shows, which /var/tmp does not."""
    for name in ["control", "home/.ssh/key", "home/control", "workspace/file"]:
        write(scratch / name)
    mounts = f"mount --bind {scratch} /mnt"
    supervisor = start_supervisor(wrapper=harness.with_mounts(mounts), socket=scratch / "socket",
                                  args=["--socket", "/mnt/socket", "--state-dir", "/mnt/state"])
    script = "ls -A /mnt /mnt/home; ls -A /run /var/tmp; echo /proc/[0-9]* | wc -w"
    with supervisor.connect(mounts=mounts) as caller:
        receipt = caller.run(["sh", "-c", script], rootfs="/", workspace="/mnt/workspace",
                             workspaceAt="/w", callerHome="/mnt/home")
    *names, processes = output(receipt).split()
    assert {"socket", "state"} <= set(os.listdir(scratch)) and int(processes) <= 4
    assert names == ["/mnt:", "control", "home", "/mnt/home:", "control", "/var/tmp:"]


def test_wildcards_hold_in_the_hosts_root_and_in_a_workspace_there(supervisor, workspace):
    paths = ["/etc/debian_version", "/etc/shells", str(write(workspace / "sub/a.key"))]
    fields = {"rootfs": "/", "workspace": workspace}
    policy = '{"extends": "workspace", "hide": ["etc/debian_*", "sub/*.key"]}'
    assert readable(supervisor, *paths, **fields) == paths
    assert readable(supervisor, *paths, **fields, hide=["/etc/shell*"],
                    policyFiles=[{"name": "p", "text": policy}]) == []


def test_the_ceiling_holds(start_supervisor, scratch, image):
    allowed = make_busybox(scratch / "allowed/image").parent
    (allowed / "link").symlink_to(image)
    write(allowed / "bundle/config.json", "{}")
    (allowed / "bundle/rootfs").symlink_to(image)
    supervisor = start_supervisor({"callers": [{"user": USER, "read": [allowed], "write": []}]})
    output(supervisor.run(["true"], rootfs=allowed / "image", uid=USER))
    for path in [image, allowed / "link", "/", scratch / "missing"]:
        assert refusal(supervisor, rootfs=path, uid=USER).startswith("NotPermitted: rootfs: ")
    assert "Not a directory" in refusal(supervisor, rootfs=allowed / "bundle", uid=USER)


def test_an_image_in_the_workspace_is_protected(supervisor, workspace):
    image = make_busybox(workspace / "images/one")
    fields = {"workspace": workspace, "rootfs": image}
    script = "echo two >images/one/etc/name; mv images moved; touch made; cat /etc/name"
    assert output(supervisor.sh(script, **fields)) == "one"
    assert sorted(os.listdir(workspace)) == ["images", "made"]
    assert "could change its image" in refusal(supervisor, workspace=image, rootfs=image)
    assert output(supervisor.sh(script, write=[image], **fields)) == "two\n"


def test_a_link_that_a_tool_could_have_planted_is_no_image(supervisor, image, workspace):
    (workspace / "link").symlink_to(image)
    output(supervisor.run(["true"], rootfs=workspace / "link"))
    assert "could have planted" in refusal(supervisor, rootfs=workspace / "link",
                                           workspace=workspace)


def test_a_workspace_in_the_image_shows_only_where_it_is_granted(supervisor, image):
    write(image / "app/.netrc")
    paths = ["/app/main", "/app/.netrc"]
    assert readable(supervisor, *paths, rootfs=image) == paths
    assert readable(supervisor, *paths, rootfs=image, workspace=image / "app") == []
    receipt = supervisor.sh("./main; touch /app/made; cat .netrc || :", rootfs=image,
                            workspace=image / "app", workspaceAt="/app")
    assert output(receipt) == "one" and (image / "app/made").exists()
    assert "Permission denied" in receipt["stderr"]["text"]


@pytest.mark.parametrize("mounts, words", [
    ("mount -t proc proc {}/opt/tool/bin", "the host's proc is mounted"),
    ("mount -t tmpfs --make-unbindable tmpfs {}/opt/tool/bin", "unbindable"),
])
@pytest.mark.needs_root
def test_mounts_that_no_grant_may_have_are_refused(supervisor, image, mounts, words):
    (image / "proc").mkdir()
    with supervisor.connect(mounts=f"mount -t proc proc {image}/proc") as caller:
        output(caller.run(["true"], rootfs=image))
    with supervisor.connect(mounts=mounts.format(image)) as caller:
        assert words in refusal(caller, rootfs=image)


@pytest.mark.needs_root
def test_a_file_system_without_id_maps(supervisor, scratch, image, uid):
    mounts = f"mount -t ramfs ramfs /mnt; cp -a {image}/. /mnt"
    with supervisor.connect(uid, mounts=mounts) as caller:
        receipt = caller.run(["/app/main"], rootfs="/mnt")
    assert output(receipt) == "one"
    assert (receipt["enforced"]["identity"] == "caller") == (uid is not None)


def test_bad_images_are_refused_by_name(supervisor, scratch, image):
    write(scratch / "layout/oci-layout")
    for path, words in [("image", "absolute path"), (scratch / "missing", "No such file"),
                        (image / "etc/name", "not a folder"), (scratch / "layout", "umoci unpack"),
                        ("/proc", "would expose"), (7, "rootfs")]:
        assert words in refusal(supervisor, rootfs=path)
    for number in range(4096):
        (image / f"etc/{number}").symlink_to("name")
    assert "more than 4096 names" in refusal(supervisor, rootfs=image)


def replace_whole(image):
    image.rename(image.with_name("old"))
    make_busybox(image, "two")


def replace_file(image):
    write(image / "etc/new", "two").rename(image / "etc/name")


def replace_folder(image):
    (image / "app").rename(image.parent / "old")
    write(image / "app/main", "#!/bin/sh\nprintf two", 0o755)


def replace_link(image):
    (image / "start").unlink()
    (image / "start").symlink_to("/opt/two")


@pytest.mark.parametrize("change", [replace_whole, replace_file, replace_folder, replace_link])
@pytest.mark.needs_root
def test_a_waiting_jail_is_used_only_for_the_same_image(start_supervisor, scratch, image, change):
    supervisor = start_supervisor({"standby": "1min"})
    (image / "start").symlink_to("/app/main")
    write(image / "opt/two", "#!/bin/sh\nprintf two", 0o755)

    def has_settled():
        leaves = supervisor.leaves()
        return len(supervisor.processes()) == len(leaves) and supervisor.leaves() == leaves

    def run(rootfs, meanwhile=lambda _: None):
        """What it prints, and whether its jail was waiting."""
        for _ in range(3):
            output(supervisor.run(["true"], rootfs=image))
            wait_until(has_settled)
        waiting = [leaf.stat().st_ino for leaf in supervisor.leaves()]
        assert waiting
        meanwhile(image)
        script = "stat -c %i /sys/fs/cgroup; /start || /app/main"
        leaf, name = output(supervisor.sh(script, rootfs=rootfs)).split()
        return name, int(leaf) in waiting

    assert run(image) == ("one", True)
    assert run(make_busybox(scratch / "other", "other")) == ("other", False)
    assert run(image, change) == ("two", False)


def test_rootless(scratch, workspace):
    bundle = make_bundle(scratch / "bundle", [])
    write(bundle / "rootfs/app/secret")
    give(write(bundle / "rootfs/etc/strangers", mode=0o600), OTHER_USER)
    fields = {"rootfs": bundle, "workspace": workspace, "hide": ["/app/secret"]}
    script = "/app/main; ls /app; touch made /etc/name; cat /etc/strangers; :"
    with rootless.Supervisor() as supervisor:
        receipts = [supervisor.sh(script, **fields, discard=True)]
        assert not (workspace / "made").exists()
        receipts += [supervisor.sh(script, **fields) for _ in range(3)]
        with Session(supervisor, **fields) as session:
            receipts.append(session.sh(script))
        replace_file(bundle / "rootfs")
        assert output(supervisor.sh(script, **fields)) == "twomain\n"
    for receipt in receipts:
        assert (output(receipt), receipt["enforced"]["identity"]) == ("onemain\n", "caller")
        assert "Read-only" in receipt["stderr"]["text"] and "denied" in receipt["stderr"]["text"]
    assert (workspace / "made").stat().st_uid == USER
