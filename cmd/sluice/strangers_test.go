//go:build integration && linux

package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/sluice/sluice/internal/test/testmodel"
)

// account is a user id that the machine need not know, with a home folder.
type account struct {
	t    *testing.T
	uid  int
	home string
}

// twoAccounts needs root. Any other user's test runs again under sudo, and is left with nothing to do: ok is false.
func twoAccounts(t *testing.T) (owner, stranger account, ok bool) {
	if os.Geteuid() != 0 {
		self, err := os.Executable()
		check(t, err)
		output, err := exec.Command("sudo", "--non-interactive", self, "-test.v", "-test.run=^"+t.Name()+"$").CombinedOutput()
		if err != nil || !strings.Contains(string(output), "--- PASS") {
			t.Fatalf("%v (this test needs root, or sudo without a password)\n%s", err, output)
		}
		return owner, stranger, false
	}
	return newAccount(t, 20001), newAccount(t, 20002), true
}

func newAccount(t *testing.T, uid int) account {
	home, err := os.MkdirTemp("/tmp", "sluice-account-") // only root can enter t.TempDir
	check(t, err)
	t.Cleanup(func() { os.RemoveAll(home) })
	check(t, os.Chown(home, uid, uid))
	return account{t, uid, home}
}

func (a account) adopt(cmd *exec.Cmd) *exec.Cmd {
	cmd.Dir = a.home
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uint32(a.uid), Gid: uint32(a.uid)}}
	return cmd
}

func (a account) command(args ...string) *exec.Cmd {
	cmd := a.adopt(command(a.t, args...))
	cmd.Path = "/proc/self/exe" // the test binary's folder is closed to the account
	cmd.Env = append(cmd.Env, "HOME="+a.home, "HF_HOME="+a.home, "SLUICE_CACHE_DIR="+a.home, "SLUICE_DATA_DIR="+a.home)
	return cmd
}

func (a account) sluice(args ...string) outcome { return finish(a.t, a.command(args...), "") }

// say is a NATS client that is not Sluice's. It returns what the server sends up to the answer to a PING.
func (a account) say(url, text string) string {
	const script = `exec 3<>/dev/tcp/$0; read -r greeting <&3; echo "$greeting"; trap '' PIPE; printf '%sPING\r\n' "$1" >&3; sed '/^PONG/q' <&3`
	address := strings.Replace(strings.TrimPrefix(url, "nats://"), ":", "/", 1)
	return finish(a.t, a.adopt(exec.Command("bash", "-c", script, address, text)), "").stdout
}

func (a account) model() string {
	data, err := os.ReadFile(testmodel.GGUF(a.t, "moe", "q8_0"))
	check(a.t, err)
	path := filepath.Join(a.home, "model.gguf")
	check(a.t, os.WriteFile(path, data, 0o600))
	check(a.t, os.Chown(path, a.uid, a.uid))
	return path
}

func (o outcome) expect(t *testing.T, status int, mention string) {
	t.Helper()
	if o.status != status || !strings.Contains(o.stderr, mention) {
		t.Errorf("got %+v, want status %d and %q", o, status, mention)
	}
}

func TestOnlyItsOwnUserReachesEmbeddedNATS(t *testing.T) {
	owner, stranger, ok := twoAccounts(t)
	if !ok {
		return
	}
	const httpToken = "for-http"
	front := background(t, owner.command("orchestrator", "--token", httpToken))
	url := front.url("nats")
	background(t, owner.command("worker", "--nats", url, "--stage", "prefill,decode,postprocess", "--model", owner.model(),
		"--context", "256"))
	front.awaitServing()

	owner.sluice("submit", "--nats", url, "-n", "2", "Hi").expect(t, 0, "")
	finish(t, owner.command("submit", "--nats", url, "-n", "2", "--queue", "--jobs", "-"), "Hi\n").expect(t, 0, "")
	owner.sluice("stats", "--nats", url).expect(t, 0, "")
	const subscribe = "CONNECT {}\r\nSUB > 1\r\n"
	if got := owner.say(url, subscribe); !strings.Contains(got, "PONG") {
		t.Errorf("the owner's own client got %q", got)
	}

	root := newAccount(t, 0)
	for _, text := range []string{subscribe, "SUB > 1\r\n", `CONNECT {"auth_token":"` + httpToken + `"}` + "\r\n",
		"CONNECT {}\r\nPUB sluice.jobs r 2\r\nHi\r\n"} {
		for _, other := range []account{stranger, root} {
			if got := other.say(url, text); strings.Contains(got, "PONG") || strings.Contains(got, "+OK") ||
				!strings.Contains(got, "INFO") {
				t.Errorf("user %d sent %q, and got %q", other.uid, text, got)
			}
		}
	}
	stranger.sluice("submit", "--nats", url, "--nats-token", httpToken, "Hi").expect(t, 1, "refused the login")
	stranger.sluice("resize", "--nats", url, "--nats-owner", "any", "--memory", "256MiB").expect(t, 1, "admits only its own user")
	owner.sluice("resize", "--nats", url, "--memory", "256MiB").expect(t, 0, "")
	stranger.sluice("worker", "--nats", url, "--nats-owner", "any", "--stage", "postprocess").expect(t, 1,
		"admits only its own user")
	if record := front.await("NATS refused a connection from another user; --nats-token admits whoever has the token"); record["user"] != "20002" {
		t.Errorf("the log has %v", record)
	}

	check(t, os.Chmod(owner.home, 0o755))
	search := func(a account) string {
		return finish(t, a.adopt(exec.Command("find", owner.home, "-type", "f", "-readable")), "").stdout
	}
	if own, others := search(owner), search(stranger); !strings.Contains(own, ".blk") || others != "" {
		t.Errorf("the owner can read\n%s\nand a stranger\n%s", own, others)
	}
}

// A user namespace shows all the users that it does not map as 65534, which may be the server's own id there.
func TestAUserNamespaceMakesNoStrangerTheOwner(t *testing.T) {
	owner, stranger, ok := twoAccounts(t)
	if !ok {
		return
	}
	cmd := owner.command("orchestrator")
	mapping := []syscall.SysProcIDMap{{ContainerID: 65534, HostID: owner.uid, Size: 1}}
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWUSER, UidMappings: mapping, GidMappings: mapping,
		Credential: &syscall.Credential{Uid: 65534, Gid: 65534, NoSetGroups: true},
	}
	if got := stranger.say(background(t, cmd).url("nats"), "CONNECT {}\r\n"); strings.Contains(got, "PONG") ||
		!strings.Contains(got, "INFO") {
		t.Errorf("a stranger got %q", got)
	}
}

func TestTheNATSTokenAdmitsAnotherUser(t *testing.T) {
	owner, guest, ok := twoAccounts(t)
	if !ok {
		return
	}
	url := background(t, owner.command("orchestrator", "--token", "for-http", "--nats-token", "for-nats")).url("nats")
	guest.sluice("stats", "--nats", url, "--nats-token", "for-nats").expect(t, 0, "")
	guest.sluice("stats", "--nats", strings.Replace(url, "//", "//for-nats@", 1)).expect(t, 0, "")
	guest.sluice("stats", "--nats", url, "--nats-token", "for-http").expect(t, 1, "refused the login")
	guest.sluice("stats", "--nats", url, "--nats-token", "for-nats", "--nats-owner", "20003").expect(t, 1,
		"user 20001 runs the server")
}

func TestClientsSendNothingToAStrangersServer(t *testing.T) {
	user, stranger, ok := twoAccounts(t)
	if !ok {
		return
	}
	own := background(t, user.command("orchestrator"))
	url := own.url("nats")
	worker := background(t, user.command("worker", "--nats", url, "--stage", "postprocess", "--model", user.model()))
	worker.await("ready")
	own.kill()

	// A stock server that admits everyone takes the port, and logs all that it is sent.
	config, trace := filepath.Join(stranger.home, "nats.conf"), filepath.Join(stranger.home, "trace")
	check(t, os.WriteFile(config, []byte("listen: "+strings.TrimPrefix(url, "nats://")+"\ntrace: true\nlog_file: trace\n"), 0o644))
	stock := stranger.command()
	stock.Env = []string{"RUN_AS_NATS=" + config}
	background(t, stock)
	traced := func(text string) bool {
		data, _ := os.ReadFile(trace) // absent until the server starts
		return strings.Contains(string(data), text)
	}
	eventually(t, "the stranger's server is ready", func() bool { return traced("Server is ready") })

	worker.await("a server that is not trusted has NATS's port; trying on")
	for _, args := range [][]string{{"submit", "Hi"}, {"stats"}, {"worker", "--stage", "postprocess"}, {"orchestrator"}} {
		user.sluice(append(args, "--nats", url)...).expect(t, 1, "--nats-owner 20002")
	}
	if traced("CONNECT") {
		t.Error("a client spoke to the stranger's server")
	}

	// The same server is of use to whoever names its user, as for one that a system account runs.
	background(t, user.command("orchestrator", "--nats", url, "--nats-owner", strconv.Itoa(stranger.uid))).await("ready")
	user.sluice("stats", "--nats", url, "--nats-owner", "any").expect(t, 0, "")
	if !traced("CONNECT") {
		t.Error("the trace shows no client, so this test shows nothing")
	}
}

func TestADataFolderThatAStrangerMadeFirstIsRefused(t *testing.T) {
	user, stranger, ok := twoAccounts(t)
	if !ok {
		return
	}
	check(t, os.Chmod(stranger.home, 0o777))
	user.sluice("orchestrator", "--data-dir", filepath.Join(stranger.home, "state")).expect(t, 1, "belongs to user 20002")
}
