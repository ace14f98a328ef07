package guard

import (
	"bytes"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"agentwall/events"
	"agentwall/internal/jail/git"
	"agentwall/internal/jail/layout"
	"agentwall/internal/jail/view"
	"agentwall/internal/linux/fswalk"
	"agentwall/internal/linux/rundir"
)

// CopyDir holds the command's private copies of git's configurations. It must exist in the wall, and be the user's.
//
// git saves a configuration by a rename, which a read-only mount would fail, but it follows a symbolic link first. So the
// wall shows a link to the copy in the real file's place.
const CopyDir = rundir.Path + "/git"

// refreshCopy makes the copy of e's text. It keeps what the command has added to an earlier one, made from before.
func (g *Guard) refreshCopy(e *entry, before []byte) error {
	text := e.text
	if e.copy == "" {
		g.copies++
		e.copy = fmt.Sprintf("%s/config-%d", CopyDir, g.copies)
	} else {
		was, _ := git.ParseConfig(before)
		now, _ := git.ReadConfig(e.copy)
		text = extend(text, without(now, was))
	}
	// Whatever the command has done to its copy, the real file is safe.
	if err := replace(e.copy, text, 0o644); err != nil && before == nil {
		return err
	}
	return nil
}

func (g *Guard) redirect(e *entry) error {
	g.copies++
	link := fmt.Sprintf("%s/link-%d", CopyDir, g.copies)
	if err := inDir(link, func(dir *os.Root, name string) error { return dir.Symlink(e.copy, name) }); err != nil {
		return err
	}
	return view.Redirect(e.path, link, e.copy)
}

// carry brings what is harmless of the command's changes, such as which branch tracks which, to the real configuration.
func (g *Guard) carry(e *entry) {
	text, err := fswalk.ReadSmall(e.copy, git.MaxConfigSize)
	if err != nil || bytes.Equal(text, e.text) || e.file == nil {
		return
	}
	was, _ := git.ParseConfig(e.text)
	now, odd := git.ParseConfig(text)
	kept := func(s git.Setting) bool { return carries(s, was) }
	added, removed := without(now, was), without(was, now)
	refused := slices.DeleteFunc(slices.Concat(added, removed), kept)
	if len(refused) > 0 || odd != nil || !slices.Equal(slices.DeleteFunc(slices.Clone(was), kept), slices.DeleteFunc(slices.Clone(now), kept)) {
		if err := g.keepText(e.path, text, e.Rule, "the real file did not get "+keys(refused)); err != nil {
			g.report(events.FileChanged, e.path, e.Rule, "the command's changes to it are lost: "+err.Error())
		}
		text = extend(e.text, slices.DeleteFunc(added, func(s git.Setting) bool { return !kept(s) }))
	}
	if !bytes.Equal(text, e.text) {
		if err := replace(e.path, text, e.perm); err != nil {
			g.report(events.FileChanged, e.path, e.Rule, "the command's changes to it are lost: "+err.Error())
		}
	}
}

// carries reports whether the command may change a setting for good. It must not choose where the user's git sends to.
func carries(s git.Setting, in git.Config) bool {
	switch {
	case !s.Inert() || s.Section == "remote" || s.Key() == "core.bare":
		return false
	case s.Section == "branch" && strings.HasSuffix(s.Name, "remote"):
		return s.Value == "." || slices.ContainsFunc(in, func(r git.Setting) bool { return r.Section == "remote" && r.Subsection == s.Value })
	}
	return true
}

func without(all, these git.Config) git.Config {
	drop := make(map[git.Setting]bool, len(these))
	for _, s := range these {
		drop[s] = true
	}
	return slices.DeleteFunc(slices.Clone(all), func(s git.Setting) bool { return drop[s] })
}

func extend(text []byte, more git.Config) []byte {
	if len(more) > 0 && len(text) > 0 && !bytes.HasSuffix(text, []byte("\n")) {
		return slices.Concat(text, []byte("\n"), more.Format())
	}
	return slices.Concat(text, more.Format())
}

// keys names the first few settings.
func keys(settings git.Config) string {
	const most = 5
	var names []string
	for _, s := range settings {
		if !slices.Contains(names, s.Key()) && len(names) <= most {
			names = append(names, s.Key())
		}
	}
	switch {
	case len(names) == 0:
		return "the lines that agentwall cannot judge"
	case len(names) > most:
		names[most] = "and more"
	}
	return strings.Join(names, ", ")
}

// inertIn is git.Setting.Inert for the configuration of a git directory, which may also name a work tree that the command
// can write anyway.
func (g *Guard) inertIn(dir string, s git.Setting) bool {
	if s.Key() != "core.worktree" {
		return s.Inert()
	}
	tree := s.Value
	if !path.IsAbs(tree) {
		tree = dir + "/" + tree
	}
	_, kind := g.Layout.Decide(fswalk.Follow(tree).Real)
	return kind == layout.Real && !strings.HasPrefix(s.Value, "~")
}

func (g *Guard) isInert(file string) bool {
	config, err := git.ReadConfig(file)
	return !slices.ContainsFunc(config, func(s git.Setting) bool { return !g.inertIn(path.Dir(file), s) }) && err == nil
}
