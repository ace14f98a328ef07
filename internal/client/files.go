package client

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"agentwall/internal/failure"
)

// An output is a file that records the run.
type output struct {
	*os.File
	flag    string
	info    fs.FileInfo
	created bool
	replace bool // what it held goes, once the run has started
	stream  bool // one of our own descriptors, or not a regular file
}

// outputs opens the files of a run so that a start which fails can leave everything as it was.
type outputs struct {
	inherited []int // the descriptors that /dev/fd/N may name

	mu        sync.Mutex
	all       []*output
	abandoned bool
}

type openMode uint8

const (
	appendTo openMode = iota
	replace
)

// open returns nil for an empty path.
func (o *outputs) open(flag, path string, mode openMode) (*output, error) {
	if path == "" {
		return nil, nil
	}
	if fd, ok := descriptorNamed(path); ok && !slices.Contains(o.inherited, fd) {
		return nil, outputFailure(flag, path, unix.EBADF) // that number may be one of our own by now
	}
	out, err := openOutput(path, mode)
	if err != nil {
		return nil, outputFailure(flag, path, err)
	}
	return out, o.add(flag, out)
}

// adopt takes note of a file that has just been created for the run by other means.
func (o *outputs) adopt(flag, path string) error {
	f, err := os.OpenFile(path, unix.O_PATH, 0)
	if err != nil {
		return outputFailure(flag, path, err)
	}
	info, err := f.Stat()
	return errors.Join(err, o.add(flag, &output{File: f, info: info, created: true}))
}

func (o *outputs) add(flag string, out *output) error {
	out.flag = flag
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.abandoned {
		out.discard()
		return fs.ErrClosed
	}
	other := o.find(out.info)
	if o.all = append(o.all, out); other != nil && !out.stream {
		return &failure.Error{Message: fmt.Sprintf("%s and %s are the same file, %s", other.flag, flag, out.Name()), Hint: "give each a file of its own"}
	}
	return nil
}

func (o *outputs) find(info fs.FileInfo) *output {
	for _, out := range o.all {
		if !out.stream && os.SameFile(out.info, info) {
			return out
		}
	}
	return nil
}

// spare fails if one of the outputs is among the policy files.
func (o *outputs) spare(policies []string) error {
	for _, path := range policies {
		if info, err := os.Stat(path); err == nil {
			if out := o.find(info); out != nil {
				return &failure.Error{Message: fmt.Sprintf("%s would write over the policy %s", out.flag, path), Hint: "give it another file"}
			}
		}
	}
	return nil
}

func openOutput(path string, mode openMode) (out *output, err error) {
	out = &output{replace: mode == replace}
	flags := os.O_WRONLY
	if mode == appendTo {
		flags |= os.O_APPEND
	}
	if fd, ok := descriptorNamed(path); ok {
		// Opening it afresh would lose the shared offset, and is refused for a pipe that root made.
		out.stream = true
		out.File, err = duplicate(fd)
	} else {
		out.File, err = os.OpenFile(path, flags|os.O_CREATE|os.O_EXCL, 0o666)
		if out.created = err == nil; errors.Is(err, fs.ErrExist) {
			out.File, err = os.OpenFile(path, flags, 0)
		}
	}
	if err != nil {
		return nil, err
	}
	if out.info, err = out.Stat(); err != nil {
		out.discard()
		return nil, err
	}
	out.stream = out.stream || !out.info.Mode().IsRegular()
	return out, nil
}

func descriptorNamed(path string) (int, bool) {
	switch path {
	case "/dev/stdout", "-":
		return 1, true
	case "/dev/stderr":
		return 2, true
	}
	number, ok := strings.CutPrefix(path, "/dev/fd/")
	fd, err := strconv.Atoi(number)
	return fd, ok && err == nil
}

func outputFailure(flag, path string, err error) error {
	hint := "choose a file that you can write"
	switch {
	case errors.Is(err, fs.ErrExist):
		return &failure.Error{Message: fmt.Sprintf("%s %s: the file exists, and is never overwritten", flag, path), Hint: "give it a new file, or move that one away"}
	case errors.Is(err, fs.ErrNotExist):
		hint = fmt.Sprintf("create the directory %s first", filepath.Dir(path))
	}
	if cause, ok := errors.AsType[*fs.PathError](err); ok {
		err = cause.Err
	}
	return &failure.Error{Message: fmt.Sprintf("%s %s: cannot write it: %v", flag, path, err), Hint: hint}
}

func (out *output) discard() {
	if out.created {
		_ = os.Remove(out.Name())
	}
	out.Close()
}

// commit empties the files that the run replaces.
func (o *outputs) commit() error {
	var errs []error
	for _, out := range o.all {
		if out.replace && !out.stream && !out.created {
			errs = append(errs, out.Truncate(0))
		}
	}
	return errors.Join(errs...)
}

// abandon removes the files that were created for a run that never started. It may be called while open is.
func (o *outputs) abandon() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.abandoned = true
	for _, out := range o.all {
		out.discard()
	}
}
