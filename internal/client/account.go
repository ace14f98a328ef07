package client

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"agentwall/internal/control"
	"agentwall/internal/failure"
)

const systemPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// An account is an entry of the user database.
type account struct {
	control.Identity
	name, home, shell string
}

// target returns the user whom root's command should run as, or nil to stay as we are.
func target(flag string) (*account, error) {
	root := os.Geteuid() == 0
	who := flag
	if sudoUID := os.Getenv("SUDO_UID"); root && who == "" && sudoUID != "0" {
		who = sudoUID
	}
	if who == "" {
		return nil, nil
	}
	a, err := lookUp(who)
	switch {
	case err != nil:
		return nil, err
	case root:
		return a, nil
	case int(a.UID) == os.Geteuid():
		return nil, nil
	}
	return nil, &failure.Error{Message: "only root may use --user", Hint: "leave it out, or use: sudo agentwall run --user " + flag}
}

// lookUp finds a user by name or number. Without cgo, only getent and id can ask NSS.
func lookUp(who string) (*account, error) {
	passwd, _ := os.ReadFile("/etc/passwd")
	a := findAccount(string(passwd), who)
	local := a != nil
	if !local {
		a = findAccount(systemTool("getent", "passwd", "--", who), who)
	}
	if a == nil {
		id, ok := parseID(who)
		if !ok {
			return nil, &failure.Error{Message: fmt.Sprintf("unknown user %q", who), Hint: "give --user a name that getent passwd knows, or a number"}
		}
		return &account{Identity: control.Identity{UID: id, GID: id, Groups: []uint32{id}}, name: who, home: "/", shell: "/bin/sh"}, nil
	}
	groups, _ := os.ReadFile("/etc/group")
	a.Groups = append(memberships(string(groups), a.name), a.GID)
	if switches, _ := os.ReadFile("/etc/nsswitch.conf"); !local || remoteGroups(string(switches)) {
		for _, field := range strings.Fields(systemTool("id", "-G", "--", a.name)) {
			if id, ok := parseID(field); ok {
				a.Groups = append(a.Groups, id)
			}
		}
	}
	slices.Sort(a.Groups)
	a.Groups = slices.Compact(a.Groups)
	return a, nil
}

// parseID refuses the all-ones id, which to the kernel means "leave it as it is".
func parseID(text string) (uint32, bool) {
	id, err := strconv.ParseUint(text, 10, 32)
	return uint32(id), err == nil && id != 1<<32-1
}

func findAccount(passwd, who string) *account {
	for line := range strings.SplitSeq(passwd, "\n") {
		f := strings.Split(line, ":")
		if len(f) != 7 || f[0] != who && f[2] != who {
			continue
		}
		uid, uidOK := parseID(f[2])
		gid, gidOK := parseID(f[3])
		if uidOK && gidOK {
			return &account{Identity: control.Identity{UID: uid, GID: gid}, name: f[0], home: cmp.Or(f[5], "/"), shell: cmp.Or(f[6], "/bin/sh")}
		}
	}
	return nil
}

func memberships(groups, name string) []uint32 {
	var ids []uint32
	for line := range strings.SplitSeq(groups, "\n") {
		if f := strings.Split(line, ":"); len(f) == 4 && slices.Contains(strings.Split(f[3], ","), name) {
			if id, ok := parseID(f[2]); ok {
				ids = append(ids, id)
			}
		}
	}
	return ids
}

// remoteGroups reports whether nsswitch.conf takes groups from a directory service.
func remoteGroups(switches string) bool {
	for line := range strings.SplitSeq(switches, "\n") {
		line, _, _ = strings.Cut(line, "#")
		if database, sources, _ := strings.Cut(line, ":"); strings.TrimSpace(database) == "group" {
			return slices.ContainsFunc(strings.Fields(sources), func(source string) bool {
				return source != "files" && source != "systemd" && source[0] != '['
			})
		}
	}
	return false
}

// systemTool returns what a program of the system prints, or nothing. We are root here, so PATH has no say.
func systemTool(name string, args ...string) string {
	for _, dir := range []string{"/usr/bin", "/bin", "/run/current-system/sw/bin"} {
		if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil {
			out, _ := exec.Command(path, args...).Output()
			return string(out)
		}
	}
	return ""
}

// become turns this process into the user's for good, environment included.
func (a *account) become() error {
	groups := make([]int, len(a.Groups))
	for i, id := range a.Groups {
		groups[i] = int(id)
	}
	err := syscall.Setgroups(groups)
	if err == nil {
		err = syscall.Setresgid(int(a.GID), int(a.GID), int(a.GID))
	}
	if err == nil {
		err = syscall.Setresuid(int(a.UID), int(a.UID), int(a.UID))
	}
	if err != nil {
		return fmt.Errorf("become %s: %w", a.name, err)
	}
	if a.UID == 0 && os.Getenv("SUDO_UID") == "" {
		return nil
	}
	for _, v := range [][2]string{{"HOME", a.home}, {"USER", a.name}, {"LOGNAME", a.name}, {"SHELL", a.shell}} {
		_ = os.Setenv(v[0], v[1])
	}
	for _, name := range []string{"SUDO_COMMAND", "SUDO_USER", "SUDO_UID", "SUDO_GID", "SUDO_HOME", "SUDO_TTY", "MAIL"} {
		_ = os.Unsetenv(name)
	}
	if os.Getenv("XDG_RUNTIME_DIR") == "/run/user/0" && a.UID != 0 {
		_ = os.Unsetenv("XDG_RUNTIME_DIR")
	}
	return nil
}

// findCommand puts on PATH the usual place of the user's own tools that holds name, if PATH lacks it.
func (a *account) findCommand(name string) {
	if _, err := exec.LookPath(name); err == nil || strings.Contains(name, "/") {
		return
	}
	var dirs []string
	for _, dir := range []string{
		".local/bin", "bin", ".claude/local", ".npm-global/bin", ".bun/bin", ".volta/bin", ".cargo/bin", "go/bin",
		".local/share/pnpm", ".local/share/mise/shims", ".asdf/shims", ".nix-profile/bin", ".nvm/versions/node/*/bin",
	} {
		matches, _ := filepath.Glob(filepath.Join(a.home, dir))
		slices.SortFunc(matches, func(a, b string) int { return slices.Compare(numbersIn(b), numbersIn(a)) }) // the latest version first
		dirs = append(dirs, matches...)
	}
	for _, dir := range dirs {
		if _, err := exec.LookPath(filepath.Join(dir, name)); err == nil {
			_ = os.Setenv("PATH", dir+":"+cmp.Or(os.Getenv("PATH"), systemPath))
			return
		}
	}
}

func numbersIn(text string) (numbers []int) {
	for digits := range strings.FieldsFuncSeq(text, func(r rune) bool { return r < '0' || r > '9' }) {
		n, _ := strconv.Atoi(digits) // too many digits give the largest number
		numbers = append(numbers, n)
	}
	return numbers
}
