package cgroup

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"agentwall/internal/failure"
	"agentwall/internal/linux/mountinfo"
)

// Mount returns where the cgroup2 file system is mounted.
func Mount() (mount string, err error) {
	mounts, err := cgroup2Mounts()
	if err != nil {
		return "", err
	}
	return mounts[0].Point, nil
}

// cgroup2Mounts returns at least one mount that nothing covers, those that show the most first.
func cgroup2Mounts() (mountinfo.Table, error) {
	table, err := mountinfo.Read()
	if err != nil {
		return nil, err
	}
	table = slices.DeleteFunc(table, func(m mountinfo.Mount) bool { return m.Type != "cgroup2" || !uncovered(m) })
	if len(table) == 0 {
		return nil, &failure.Error{
			Message: "no cgroup2 file system is mounted",
			Hint:    "mount one with `mount -t cgroup2 none DIRECTORY`; `ip netns exec` hides it, and `nsenter --net` does not",
		}
	}
	slices.SortStableFunc(table, func(a, b mountinfo.Mount) int { return len(a.Root) - len(b.Root) })
	return table, nil
}

func uncovered(m mountinfo.Mount) bool {
	var st unix.Statx_t
	return unix.Statx(unix.AT_FDCWD, m.Point, unix.AT_NO_AUTOMOUNT, unix.STATX_MNT_ID, &st) == nil && st.Mnt_id == m.ID
}

// memberships returns the cgroups of a process by their hierarchy's controllers, which are "" for cgroup2. Like the
// roots in the mount table, the paths are relative to the reader's cgroup namespace.
func memberships(process string) (map[string]string, error) {
	text, err := os.ReadFile("/proc/" + process + "/cgroup")
	if err != nil {
		return nil, fmt.Errorf("find the cgroup of process %s: %w", process, err)
	}
	paths := make(map[string]string)
	for line := range strings.Lines(string(text)) {
		if fields := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3); len(fields) == 3 {
			paths[fields[1]] = fields[2]
		}
	}
	return paths, nil
}

// within returns the path of a cgroup from the root of m, if m shows it.
func within(m mountinfo.Mount, cgroup string) (string, bool) {
	rest, ok := mountinfo.Below(m.Root, cgroup)
	return rest, ok && cgroup != "" && (rest == "" || filepath.IsLocal(rest))
}

// ancestry returns the directories of the cgroups that hold pid, from the outermost that is mounted to its own.
func ancestry(pid int) ([]string, error) {
	mounts, err := cgroup2Mounts()
	if err != nil {
		return nil, err
	}
	paths, err := memberships(strconv.Itoa(pid))
	if err != nil {
		return nil, err
	}
	for _, m := range mounts {
		if rest, ok := within(m, paths[""]); ok {
			return descend(m.Point, rest), nil
		}
	}
	return nil, &failure.Error{
		Message: fmt.Sprintf("no cgroup2 mount shows the cgroup of process %d (%q)", pid, paths[""]),
		Hint:    "in a cgroup namespace, mount cgroup2 afresh",
	}
}

// descend returns top and each directory on the way down path, which cannot lead above top.
func descend(top, path string) []string {
	chain := []string{top}
	for part := range strings.FieldsFuncSeq(filepath.Clean("/"+path), func(r rune) bool { return r == '/' }) {
		chain = append(chain, filepath.Join(chain[len(chain)-1], part))
	}
	return chain
}

// NearestRootOnly follows a cgroup's path down from the mount of its hierarchy, of either version, and stops above the
// first cgroup that is threaded or that others than root can write.
func NearestRootOnly(mount, path string) (string, error) {
	return nearestRootOnly(descend(mount, path))
}

// nearestRootOnly returns the last of chain that can take a child with processes, and that like all before it only
// root can write.
func nearestRootOnly(chain []string) (string, error) {
	nearest := ""
	for _, dir := range chain {
		if !rootOnly(dir) || !rootOnly(dir+"/cgroup.procs") {
			break
		}
		if kind, err := os.ReadFile(dir + "/cgroup.type"); err == nil && string(kind) != "domain\n" {
			break
		}
		nearest = dir
	}
	if nearest == "" {
		return "", fmt.Errorf("%s is threaded, or others than root can write it, so no cgroup below it can be a wall", chain[0])
	}
	return nearest, nil
}

func rootOnly(path string) bool {
	var st unix.Stat_t
	return unix.Stat(path, &st) == nil && st.Uid == 0 && st.Mode&0o022 == 0
}

// Directories returns, by the device of each mounted hierarchy, the directory of the cgroup that a child of ours in c
// belongs to. The child cannot tell: its cgroup namespace hides the names.
func (c *Cgroup) Directories() (map[uint64]string, error) {
	var st unix.Stat_t
	if err := unix.Fstat(int(c.dir.Fd()), &st); err != nil {
		return nil, fmt.Errorf("examine %s: %w", c.Path(), err)
	}
	dirs := map[uint64]string{st.Dev: c.Path()}
	paths, err := memberships("self")
	if err != nil || len(paths) == 1 {
		return dirs, err
	}
	table, err := mountinfo.Read()
	if err != nil {
		return nil, err
	}
	for _, m := range table {
		if m.Type != "cgroup" || !uncovered(m) {
			continue
		}
		for controllers, path := range paths {
			if rest, ok := within(m, path); ok && strings.Contains(","+m.Options+",", ","+controllers+",") {
				dirs[m.Dev] = filepath.Join(m.Point, rest)
			}
		}
	}
	return dirs, nil
}
