// Package project finds the project that a directory belongs to, and the places where agentwall keeps a user's files.
// It runs no program and reads nothing in the checkout, since a command in a wall can write there.
package project

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"agentwall/internal/failure"
)

// A Project is the directory at which relative paths start, and by which layers and records are grouped.
type Project struct {
	Dir    string // absolute, with no symbolic links
	Policy string // its policy file, or "" if it has none
}

// Find returns the project of dir: the nearest directory at or above it that has a project policy, else the enclosing
// git work tree unless that holds the home, else dir itself. A policy that cannot be looked for is an error, which
// comes with the project that there would be without one.
func (u User) Find(dir string) (Project, error) {
	dir, err := Resolve(dir)
	if err != nil {
		return Project{}, err
	}
	for d := range upwards(dir) {
		file := u.PolicyFile(d)
		if file == "" {
			break
		}
		// A dangling link counts, so that reading it fails: its denies must not go missing.
		if _, err := os.Lstat(file); err == nil {
			return Project{Dir: d, Policy: file}, nil
		} else if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR) {
			return Project{Dir: u.checkout(dir)}, fmt.Errorf("look for a project policy: %w", err)
		}
	}
	return Project{Dir: u.checkout(dir)}, nil
}

// checkout returns the work tree that dir is in, or else dir.
func (u User) checkout(dir string) string {
	home, _ := filepath.EvalSymlinks(u.Home)
	for d := range upwards(dir) {
		if d == "/" || strings.HasPrefix(home+"/", d+"/") {
			break
		}
		if isWorkTree(d) {
			return d
		}
	}
	return dir
}

// Resolve returns the one spelling of dir that projects go by: absolute, with no symbolic links.
func Resolve(dir string) (string, error) {
	if !filepath.IsAbs(dir) {
		// The kernel's answer has no links, and needs no right to search the directories above.
		cwd, err := syscall.Getwd()
		if err != nil {
			return "", &failure.Error{Message: fmt.Sprintf("find the working directory: %v", err), Hint: "cd to a directory that exists"}
		}
		if filepath.Clean(dir) == "." {
			return cwd, nil
		}
		dir = filepath.Join(cwd, dir)
	}
	return filepath.EvalSymlinks(dir)
}

// Key returns a file name that stands for the project, such as "shop-3f1c9a0b5d7e2c48". Stored files go by it, so it
// must never change.
func (p Project) Key() string {
	name := strings.Map(func(r rune) rune {
		if 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' {
			return r
		}
		return '-'
	}, filepath.Base(p.Dir))
	if name = strings.Trim(name[:min(len(name), 40)], "-"); name == "" {
		name = "project"
	}
	sum := sha256.Sum256([]byte(p.Dir))
	return fmt.Sprintf("%s-%x", name, sum[:8])
}

// upwards yields dir, and then each directory above it.
func upwards(dir string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for yield(dir) && dir != filepath.Dir(dir) {
			dir = filepath.Dir(dir)
		}
	}
}

// isWorkTree passes over a .git that a stranger left in a shared directory such as /tmp.
func isWorkTree(dir string) bool {
	var tree, git syscall.Stat_t
	if syscall.Stat(dir, &tree) != nil || syscall.Lstat(filepath.Join(dir, ".git"), &git) != nil {
		return false
	}
	return git.Uid == tree.Uid || int(git.Uid) == os.Geteuid()
}
