package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/alecthomas/kong"

	"github.com/sojourn-agents/sojourn/hostd/hostdtest"
	"github.com/sojourn-agents/sojourn/transport"
)

func TestUsageAndExitStatuses(t *testing.T) {
	t.Parallel()
	h := hostdtest.New(t).Blank("nobody")
	wantParts(t, h.Run(), "Usage: hostd", "demo")
	wantParts(t, h.Run("help", "run"), "--detach")
	wantParts(t, h.Run("--version"), "hostd "+transport.Version)
	wantFailure(t, h.Try("hots"), 2, "did you mean", "hosts")
	wantFailure(t, h.Try("ps", "--format", "xml"), 2, "hostd ps --help")
	wantFailure(t, h.Try("run"), 2, "-e CODE")
	wantFailure(t, h.Try("send", "a@b", "hello"), 2, "not JSON")
	wantFailure(t, h.Try("exec", "--key", "k", "SELECT 1"), 2, "--on")
	wantFailure(t, h.Try("status", "--wait", "50ms"), 1, "no host in", "hostd init")
	wantFailure(t, h.Try("serve"), 1, "no host in")
	wantFailure(t, h.Try("init", "a", "--database", filepath.Join(t.TempDir(), "absent.db")), 1, "absent.db")
	h.Run("init", "a")
	wantFailure(t, h.Try("init", "b"), 1, "already the host a")
	wantFailure(t, h.Try("ps"), 1, "not serving", "hostd serve\n")
	wantFailure(t, h.Try("ps", "--dir", h.Dir), 1, "hostd serve --dir "+h.Dir)
	wantFailure(t, h.Try("invite", "--expires", "7d"), 1, "not serving")
	wantFailure(t, h.Try("status", "--wait", "30"), 2, "such as 500ms")
	wantFailure(t, h.Try("join", strings.Repeat("t", 190), "shop"), 2, "before the token")
}

func TestConfigErrors(t *testing.T) {
	for text, want := range map[string]string{
		"[network]\nlisen = ':1'":                             `hostd.toml:2: unknown key "network.lisen"; did you mean "network.listen"?`,
		"listen = ':1'":                                       `did you mean "listen", in [network]?`,
		"[limts]\nagent_size = 1":                             `did you mean "limits"?`,
		"[network]\nmetered = 'yes'":                          "hostd.toml:2: ",
		"[log]\nlevel = 'loud'":                               "loud",
		"[database]\nsource = 'postgres://u:secret@h/d'\nx y": "hostd.toml:3: ",
	} {
		_, err := readConfig(filepath.Dir(tempFile(t, "hostd.toml", text)))
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q gave %v, want %q", text, err, want)
		}
	}
	c, err := readConfig(filepath.Dir(tempFile(t, "hostd.toml", "\ufeff[network]\r\nmetered = true\r\n")))
	if err != nil || !c.Network.Metered {
		t.Errorf("a file from Notepad gave %v, %v", c.Network, err)
	}
}

func TestEveryKeyAndCommandIsDocumented(t *testing.T) {
	page, err := os.ReadFile("../docs/configuration.md")
	check(t, err)
	for _, key := range configKeys(reflect.TypeFor[config](), "") {
		if !strings.Contains(string(page), "| `"+key+"` |") {
			t.Errorf("docs/configuration.md lacks %s", key)
		}
	}
	page, err = os.ReadFile("../docs/commands.md")
	check(t, err)
	for _, command := range new(session).grammar(&globalFlags{}, subcommands).Model.Children {
		if command.Type == kong.CommandNode && !command.Hidden && !strings.Contains(string(page), "`"+command.Name) {
			t.Errorf("docs/commands.md lacks %s", command.Name)
		}
	}
}

func TestServiceUnitVerifies(t *testing.T) {
	t.Parallel()
	analyze := need(t, "systemd-analyze")
	unit := hostdtest.New(t).Blank("a").Run("service", "--dir", `/srv/my "100%" $shop`)
	wantParts(t, unit, `serve --dir "/srv/my \"100%%\" $$shop"`)
	if complaints := output(t, exec.Command(analyze, "verify", tempFile(t, "hostd.service", unit))); strings.Contains(complaints, "hostd.service") {
		t.Error(complaints)
	}
}

func TestShellCompletion(t *testing.T) {
	t.Parallel()
	h := hostdtest.New(t).Add("depot")
	id := detach(h, "agent.receive()")
	for line, want := range map[string][]string{
		"re":                {"recover", "restore", "resume", "revoke"},
		"run --de":          {"--detach"},
		"ps --format ":      {"csv", "json", "table"},
		"ps --format = j":   {"json"},
		"move ":             {id},
		"move " + id + " ":  {"depot"},
		"resume x --at d":   {"depot"},
		"import orders sal": nil,
	} {
		got := strings.Fields(h.Run(append([]string{"complete"}, strings.Split(line, " ")...)...))
		if !slices.Equal(got, want) {
			t.Errorf("%q completes to %q, want %q", line, got, want)
		}
	}

	bin := hostdOnPath(t)
	for shell, script := range map[string]string{
		"bash": `source <(hostd completion bash); COMP_WORDS=(hostd dra); COMP_CWORD=1; _hostd hostd; echo $COMPREPLY`,
		"zsh":  `compdef() { }; compadd() { echo ${(P)2} }; source <(hostd completion zsh); words=(hostd dra); CURRENT=2; _hostd`,
		"fish": `hostd completion fish | source; complete -C 'hostd dra'`,
	} {
		t.Run(shell, func(t *testing.T) {
			cmd := exec.Command(need(t, shell), "-c", script)
			cmd.Env = append(os.Environ(), bin, "HOME="+t.TempDir())
			wantParts(t, output(t, cmd), "drain\n")
		})
	}
}

// hostdOnPath returns a setting of PATH under which shells find the hostd being tested.
func hostdOnPath(t *testing.T) string {
	bin := t.TempDir()
	check(t, os.Symlink(hostdtest.Binary(t), filepath.Join(bin, "hostd")))
	return "PATH=" + bin + string(os.PathListSeparator) + os.Getenv("PATH")
}
