#include "tests/unit/checks.h"

#include <fcntl.h>
#include <ftw.h>
#include <libgen.h>
#include <limits.h>
#include <sqlite3.h>
#include <sys/stat.h>
#include <unistd.h>

#include "probes/proc/sysroot.h"
#include "probes/runtimes/formats.h"

#define SHORT_ID "0123456789ab"
#define ID SHORT_ID "cdef0123456789abcdef0123456789abcdef0123456789abcdef"
#define POD_ID "fedcba9876543210fedcba9876543210fedcba9876543210fedcba9876543210"
#define UUID "5c1e2f7a-9b3d-4e6f-8a1b-2c3d4e5f6a7b"
#define POD_SLICE "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod5c1e_9b3d.slice"

static const struct {
    const char *path, *runtime, *name;
} layouts[] = {
    {"/docker/" ID, "docker", SHORT_ID},
    {"/system.slice/docker-" ID ".scope", "docker", SHORT_ID},
    {"/docker/" SHORT_ID, "cgroup", ""},
    {"/libpod_parent/libpod-" ID, "podman", SHORT_ID},
    {"/machine.slice/libpod-" ID ".scope", "podman", SHORT_ID},
    {"/machine.slice/libpod-" ID ".scope/container", "cgroup", ""},
    {"/system.slice/web.service/libpod-payload-" ID, "podman", SHORT_ID},
    {"/libpod_parent/" ID, "cgroup", ""},
    {"/kubepods/pod" UUID "/" ID, "kubernetes", SHORT_ID},
    {"/kubepods/besteffort/pod" UUID "/crio-" ID, "kubernetes", SHORT_ID},
    {POD_SLICE "/cri-containerd-" ID ".scope", "kubernetes", SHORT_ID},
    {POD_SLICE "/docker-" ID ".scope", "kubernetes", SHORT_ID},
    {"/kubelet.slice/kubelet-kubepods-pod1.slice/crio-" ID ".scope", "kubernetes", SHORT_ID},
    {POD_SLICE, "cgroup", ""},
    {"/system.slice/containerd.service/kubepods-besteffort-pod1.slice:cri-containerd:" ID,
     "kubernetes", SHORT_ID},
    {"/kubepods-pod1.slice:crio:" ID, "kubernetes", SHORT_ID},
    {"/kubepods-pod1.slice:cri-containerd:" SHORT_ID, "cgroup", ""},
    {"/system.slice/nerdctl-" ID ".scope", "containerd", SHORT_ID},
    {"/system.slice:nerdctl:" ID, "containerd", SHORT_ID},
    {"/lxc.payload.db", "lxc", "db"},
    {"/lxc/db", "lxc", "db"},
    {"/machine.slice/systemd-nspawn@deb\\x2d12.service", "nspawn", "deb-12"},
    {"/machine.slice/systemd-nspawn@qemu\\x2d1\\x2da.service", "nspawn", "qemu-1-a"},
    {"/machine.slice/machine-deb.scope", "nspawn", "deb"},
    {"/machine.slice/machine-deb.scope/payload", "cgroup", ""},
    {"/machine.slice/machine-lxc\\x2d4711\\x2ddb.scope", "libvirt", "db"},
    {"/machine/qemu-3-my-vm.libvirt-qemu", "libvirt", "my-vm"},
    {"/machine/qemu-3-my-vm.libvirt-qemu/vcpu0", "cgroup", ""},
    {"/machine/lxc-4711-db.libvirt-lxc", "libvirt", "db"},
    {"/machine/qemu-old.libvirt-qemu", "libvirt", "qemu-old"},
    {"/machine.slice/machine-qemu\\x2d3\\x2dmy\\x2dvm.scope", "libvirt", "my-vm"},
    {"/system.slice/nginx.service", "systemd", "nginx.service"},
    {"/system.slice/system-a.slice/a@b\\x2dc\\x00\\x4.service", "systemd",
     "a@b-c\\x00\\x4.service"},
    {"/user.slice/user-7.slice/user@7.service", "cgroup", ""},
    {"/nomad.slice/share.slice/" UUID ".api.scope", "nomad", UUID ".api"},
    {"/nomad/" UUID ".api", "nomad", UUID ".api"},
    {"/nomad.slice/share.slice", "cgroup", ""},
    {"/mesos/" UUID, "mesos", UUID},
    {"/mesos/" UUID "/leaf", "cgroup", ""},
    {"/slurm_n1/uid_7/job_42", "slurm", "slurm-42"},
    {"/slurm/uid_7/job_42/step_0", "cgroup", ""},
    {"/system.slice/n1_slurmstepd.scope/job_42", "slurm", "slurm-42"},
    {"/system.slice/slurmstepd.scope/s5K1KKYAYG5D00", "slurm", "slurm-s5K1KKYAYG5D00"},
    {"/batch/job_42", "cgroup", ""},
    {"/user.slice/profilefs-run-make 2", "profilefs-run", "make 2"},
    {"/libpod_parent/conmon", "helper", "conmon"},
    {"/batch/conmon", "helper", "conmon"},
    {"/lxc/conmon", "lxc", "conmon"},
    {"/machine.slice/libpod-conmon-1.scope", "helper", "libpod-conmon-1.scope"},
    {POD_SLICE "/crio-conmon-1.scope", "helper", "crio-conmon-1.scope"},
    {"/lxc.monitor.db", "helper", "lxc.monitor.db"},
    {"/lxc.pivot", "helper", "lxc.pivot"},
    {"/machine.slice/machine-deb.scope/supervisor", "helper", "supervisor"},
    {"/system.slice/slurmstepd.scope/system", "helper", "system"},
};

TEST(every_layout_is_recognised_at_any_depth)
{
    for (size_t i = 0; i < 2 * COUNT_OF(layouts); i++) {
        char path[PATH_MAX], actual[2 * PATH_MAX], expected[2 * PATH_MAX];
        struct runtime_identity identity;
        snprintf(path, sizeof(path), "%s%s", i % 2 ? "/docker/" ID : "", layouts[i / 2].path);
        runtime_recognise(path, &identity);
        snprintf(actual, sizeof(actual), "%s: %s %s", path, runtime_name(identity.runtime),
                 identity.name);
        snprintf(expected, sizeof(expected), "%s: %s %s", path, layouts[i / 2].runtime,
                 layouts[i / 2].name);
        assert_string_equal(actual, expected);
        assert_int_equal(identity.batch, identity.runtime == RUNTIME_SLURM ||
                                             identity.runtime == RUNTIME_PROFILEFS_RUN);
    }
}

static char root[32];
static struct runtime_identity found;
static struct podman_cache cache;

static int make_root(void **state)
{
    (void)state;
    TEXT_COPY(root, "/tmp/runtimes_test.XXXXXX");
    umask(022);
    sysroot_set(mkdtemp(root));
    return 0;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    return remove(path);
}

static int remove_root(void **state)
{
    (void)state;
    podman_cache_free(&cache);
    return nftw(root, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

static void put_file(const char *name, const char *text)
{
    char path[PATH_MAX];
    snprintf(path, sizeof(path), "%s%s", root, name);
    assert_int_equal(make_directories(dirname(strdupa(path)), 0755), 0);
    CLEANUP(close_fd) int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);
    assert_int_equal(write(fd, text, strlen(text)), strlen(text));
}

static int describe(const char *path)
{
    runtime_recognise(path, &found);
    return runtime_describe(&(struct settings){.node_name = "n1"}, &cache, 0, 0, &found);
}

TEST(docker_is_followed_to_its_data_root)
{
    assert_int_equal(describe("/docker/" ID), -EAGAIN);
    assert_string_equal(found.name, SHORT_ID);
    put_file("/etc/docker/daemon.json", "{\"data-root\": \"/srv/docker\"}");
    put_file(
        "/srv/docker/containers/" ID "/config.v2.json",
        "{\"State\":{\"Running\":true,\"StartedAt\":\"2001-09-09T03:46:40.25+02:00\"},"
        "\"Config\":{\"Labels\":{\"com.docker.compose.project\":\"shop\"}},\"Name\":\"/web\"}");
    assert_int_equal(describe("/docker/" ID), 0);
    assert_string_equal(found.name, "web");
    assert_string_equal(found.job, "shop@n1");
    assert_number(found.started, 1e9 + 0.25);
    assert_false(found.batch);
    assert_int_equal(found.root_metadata, geteuid() == 0);
}

TEST(the_start_of_an_earlier_run_is_not_taken)
{
    const char *config = "{\"State\":{\"Running\":false,\"StartedAt\":\"2001-09-09T01:46:40Z\"},"
                         "\"Config\":{\"Labels\":{\"profilefs.job\":\"7\"}},\"Name\":\"/web\"}";
    assert_int_equal(parse_docker_config(slice_of(config), "n1", &found), 0);
    assert_number(found.started, 0);
    assert_string_equal(found.job, "label-7");
    assert_true(found.batch);
    assert_number(parse_rfc3339("0001-01-01T00:00:00Z"), 0);
}

TEST(a_pod_is_named_by_containerd_or_cri_o)
{
    put_file("/run/containerd/io.containerd.runtime.v2.task/k8s.io/" ID "/config.json",
             "{\"annotations\":{\"io.kubernetes.cri.sandbox-namespace\":\"shop\","
             "\"io.kubernetes.cri.sandbox-name\":\"db-0\"}}");
    assert_int_equal(describe(POD_SLICE "/cri-containerd-" ID ".scope"), 0);
    assert_string_equal(found.name, "shop_db-0_POD");
    put_file("/run/containers/storage/overlay-containers/" ID "/userdata/config.json",
             "{\"annotations\":{\"io.kubernetes.pod.namespace\":\"shop\","
             "\"io.kubernetes.pod.name\":\"web-0\",\"io.kubernetes.container.name\":\"app\"}}");
    assert_int_equal(describe(POD_SLICE "/crio-" ID ".scope"), 0);
    assert_string_equal(found.name, "shop_web-0_app");
}

#define CRI_NAMES(id)                                                                              \
    "\"io.kubernetes.pod.namespace\":\"shop\",\"io.kubernetes.pod.name\":\"web-0\","               \
    "\"io.kubernetes.container.name\":\"" id "\""
#define CRI_O_BUNDLE(id) "/run/containers/storage/overlay-containers/" id "/userdata/config.json"
#define DOCKER_CONFIG(id) "/var/lib/docker/containers/" id "/config.v2.json"

static void check_pods_job(const char *job)
{
    assert_int_equal(describe(POD_SLICE "/" ID), 0);
    assert_string_equal(found.name, "shop_web-0_app");
    assert_string_equal(found.job, job);
    assert_int_equal(found.batch, *job != '\0');
    assert_int_equal(describe(POD_SLICE "/" POD_ID), 0);
    assert_string_equal(found.name, "shop_web-0_POD");
    assert_string_equal(found.job, "");
    assert_false(found.batch);
}

TEST(cri_o_keeps_a_pods_labels_with_its_sandbox)
{
    /* clang-format off */
    put_file(CRI_O_BUNDLE(ID), "{\"annotations\":{" CRI_NAMES("app") ","
             "\"io.kubernetes.cri-o.SandboxID\":\"" POD_ID "\"}}");
    put_file(CRI_O_BUNDLE(POD_ID), "{\"annotations\":{" CRI_NAMES("POD") "}}");
    check_pods_job("");
    put_file(CRI_O_BUNDLE(POD_ID), "{\"annotations\":{" CRI_NAMES("POD") ","
             "\"io.kubernetes.cri-o.Labels\":\"{\\\"profilefs.job\\\":\\\"7\\\"}\"}}");
    check_pods_job("label-7");
    put_file(CRI_O_BUNDLE(POD_ID), "{\"annotations\":{" CRI_NAMES("POD") ","
             "\"io.kubernetes.cri-o.Annotations\":\"{\\\"profilefs.job\\\":\\\"8\\\"}\"}}");
    check_pods_job("label-8");
    /* clang-format on */
}

#define FALSE_NAMES                                                                                \
    "\"io.kubernetes.cri.sandbox-namespace\":\"monitoring\","                                      \
    "\"io.kubernetes.cri.sandbox-name\":\"agent\",\"io.kubernetes.cri.container-name\":\"app\""

/* CRI-O copies a pod's annotations into the bundle, and Docker an image's labels. */
TEST(a_pod_cannot_name_itself_in_another_runtimes_words)
{
    /* clang-format off */
    put_file(DOCKER_CONFIG(ID), "{\"Name\":\"/k8s_app\",\"Config\":{\"Labels\":{"
             FALSE_NAMES "," CRI_NAMES("docker") "}}}");
    assert_int_equal(describe(POD_SLICE "/" ID), 0);
    assert_string_equal(found.name, "shop_web-0_docker");
    put_file(CRI_O_BUNDLE(ID), "{\"annotations\":{" FALSE_NAMES "," CRI_NAMES("cri-o") "}}");
    assert_int_equal(describe(POD_SLICE "/" ID), 0);
    assert_string_equal(found.name, "shop_web-0_cri-o");
    /* clang-format on */
}

TEST(docker_keeps_a_pods_labels_with_its_sandbox)
{
    /* clang-format off */
    put_file(DOCKER_CONFIG(ID), "{\"Name\":\"/k8s_app\",\"Config\":{\"Labels\":{"
             CRI_NAMES("app") ",\"io.kubernetes.sandbox.id\":\"" POD_ID "\"}}}");
    put_file(DOCKER_CONFIG(POD_ID), "{\"Name\":\"/k8s_POD\",\"Config\":{\"Labels\":{"
             CRI_NAMES("POD") ",\"profilefs.job\":\"7\"}}}");
    check_pods_job("label-7");
    put_file(DOCKER_CONFIG(POD_ID), "{\"Name\":\"/k8s_POD\",\"Config\":{\"Labels\":{"
             CRI_NAMES("POD") ",\"annotation.profilefs.job\":\"8\"}}}");
    check_pods_job("label-8");
    /* clang-format on */
}

TEST(containerds_bundles_are_found_in_each_distribution)
{
    static const char *const states[] = {"/var/snap/microk8s/common/run/containerd",
                                         "/run/k0s/containerd", "/run/k3s/containerd",
                                         "/run/moved"};
    put_file("/etc/containerd/config.toml",
             "version = 2\nstate = '/run/moved'\n[plugins]\n  root = \"/other\"\n");
    for (size_t i = 0; i < COUNT_OF(states); i++) {
        char path[PATH_MAX], text[PATH_MAX];
        snprintf(path, sizeof(path), "%s/io.containerd.runtime.v2.task/ns/" ID "/config.json",
                 states[i]);
        snprintf(text, sizeof(text), "{\"annotations\":{\"nerdctl/name\":\"%s\"}}", states[i]);
        put_file(path, text);
        assert_int_equal(describe(i % 2 ? "/ns/" ID : "/system.slice/nerdctl-" ID ".scope"), 0);
        assert_string_equal(found.name, states[i]);
        assert_string_equal(runtime_name(found.runtime), "containerd");
    }
}

TEST(dockers_bundles_in_containerd_are_passed_over)
{
    put_file("/run/containerd/io.containerd.runtime.v2.task/moby/" ID "/config.json", "{}");
    assert_int_equal(describe("/docker/" ID), -EAGAIN);
}

TEST(dockers_snap_has_its_own_folders)
{
    put_file("/var/snap/docker/common/var-lib-docker/containers/" ID "/config.v2.json",
             "{\"Name\":\"/web\"}");
    assert_int_equal(describe("/docker/" ID), 0);
    assert_string_equal(found.name, "web");
    put_file("/var/snap/docker/current/config/daemon.json", "{\"data-root\": \"/srv\"}");
    put_file("/srv/165536.165536/containers/" ID "/config.v2.json", "{\"Name\":\"/remapped\"}");
    assert_int_equal(describe("/docker/" ID), 0);
    assert_string_equal(found.name, "remapped");
}

TEST(podmans_list_is_read_again_when_it_changes)
{
    const char *list = "/srv/pods/vfs-containers/volatile-containers.json";
    put_file("/etc/containers/storage.conf", "[storage]\n# graphroot = \"/old\"\n"
                                             "graphroot = \"/srv/pods\" # moved\n");
    put_file(list,
             "[{\"id\":\"x\",\"metadata\":\"}{\\\"\"},{\"id\":\"" ID "\",\"names\":[\"a\"]}]");
    for (int i = 0; i < 2; i++) {
        assert_int_equal(describe("/libpod_parent/libpod-" ID), 0);
        assert_string_equal(found.name, "a");
    }
    put_file(list, "[{\"id\":\"" ID "\",\"names\":[\"renamed\"]}]");
    assert_int_equal(describe("/libpod_parent/libpod-" ID), 0);
    assert_string_equal(found.name, "renamed");
    put_file(list, "[]");
    assert_int_equal(describe("/libpod_parent/libpod-" ID), -EAGAIN);
}

static void check_sqlite_store(void)
{
    assert_int_equal(describe("/libpod_parent/libpod-" ID), 0);
    assert_string_equal(found.name, "trainer");
    assert_string_equal(found.job, "label-7");
    assert_number(found.started, 1e9);
}

static void add_tables(sqlite3 *database, int first, int count)
{
    CLEANUP(buffer_free) struct buffer script = {0};
    buffer_puts(&script, "BEGIN;");
    for (int i = first; i < first + count; i++)
        buffer_printf(&script, "CREATE TABLE t%d(ID TEXT PRIMARY KEY, Name TEXT UNIQUE);", i);
    buffer_puts(&script, "COMMIT;");
    assert_int_equal(sqlite3_exec(database, script.data, NULL, NULL, NULL), SQLITE_OK);
}

static sqlite3 *make_sqlite_store(const char *name)
{
    char path[PATH_MAX];
    sqlite3 *database;
    put_file(name, "");
    snprintf(path, sizeof(path), "%s%s", root, name);
    assert_int_equal(sqlite3_open(path, &database), SQLITE_OK);
    const char *script =
        "CREATE TABLE ContainerConfig(ID TEXT PRIMARY KEY, Name TEXT, PodID TEXT, JSON TEXT);"
        "CREATE TABLE ContainerState(ID TEXT PRIMARY KEY, State, ExitCode, JSON TEXT);"
        "CREATE TABLE PodConfig(ID TEXT PRIMARY KEY, Name TEXT, JSON TEXT);"
        "INSERT INTO PodConfig VALUES('" POD_ID "', 'pod', '{\"id\":\"" POD_ID "\","
        "\"name\":\"pod\",\"labels\":{\"profilefs.job\":\"7\"}}');"
        "INSERT INTO ContainerConfig VALUES('" ID "', 'trainer', NULL, '{\"id\":\"" ID "\","
        "\"name\":\"trainer\",\"pod\":\"" POD_ID "\"}');"
        "INSERT INTO ContainerState VALUES('" ID "', 3, 0,"
        "'{\"state\":3,\"startedTime\":\"2001-09-09T01:46:40Z\"}');";
    assert_int_equal(sqlite3_exec(database, script, NULL, NULL, NULL), SQLITE_OK);
    return database;
}

TEST(podmans_transient_store_is_in_its_run_root)
{
    sqlite3_close(make_sqlite_store("/run/containers/storage/db.sql"));
    check_sqlite_store();
    put_file("/etc/containers/storage.conf", "[storage]\nrunroot = \"/run/moved\"\n");
    assert_int_equal(describe("/libpod_parent/libpod-" ID), -EAGAIN);
    sqlite3_close(make_sqlite_store("/run/moved/db.sql"));
    check_sqlite_store();
}

TEST(podman_5_keeps_labels_in_sqlite)
{
    sqlite3 *database = make_sqlite_store("/var/lib/containers/storage/db.sql");
    add_tables(database, 0, 30);
    check_sqlite_store();

    /* Once others can write to it, it is no longer root's word. */
    assert_int_equal(chmod(root, 0777), 0);
    check_sqlite_store();
    assert_false(found.root_metadata);

    add_tables(database, 30, 300);
    sqlite3_close(database);
    assert_int_equal(describe("/libpod_parent/libpod-" ID), -EAGAIN);
}

TEST(a_slurm_job_is_found_in_slurmstepds_title)
{
    assert_int_equal(parse_slurm_title(slice_of("slurmstepd: [4711.batch]"), &found), 0);
    assert_string_equal(found.name, "slurm-4711");
    assert_string_equal(found.job, "4711");
    assert_int_equal(parse_slurm_title(slice_of("slurmstepd infinity"), &found), -EAGAIN);
}

#define IN_ROOT(test) cmocka_unit_test_setup_teardown(test, make_root, remove_root)

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_layout_is_recognised_at_any_depth),
        IN_ROOT(docker_is_followed_to_its_data_root),
        cmocka_unit_test(the_start_of_an_earlier_run_is_not_taken),
        IN_ROOT(a_pod_is_named_by_containerd_or_cri_o),
        IN_ROOT(cri_o_keeps_a_pods_labels_with_its_sandbox),
        IN_ROOT(a_pod_cannot_name_itself_in_another_runtimes_words),
        IN_ROOT(docker_keeps_a_pods_labels_with_its_sandbox),
        IN_ROOT(containerds_bundles_are_found_in_each_distribution),
        IN_ROOT(dockers_bundles_in_containerd_are_passed_over),
        IN_ROOT(dockers_snap_has_its_own_folders),
        IN_ROOT(podmans_transient_store_is_in_its_run_root),
        IN_ROOT(podmans_list_is_read_again_when_it_changes),
        IN_ROOT(podman_5_keeps_labels_in_sqlite),
        cmocka_unit_test(a_slurm_job_is_found_in_slurmstepds_title),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
