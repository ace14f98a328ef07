package view

import (
	"fmt"
	"io/fs"

	"golang.org/x/sys/unix"
)

// listen binds the supervisor's sockets in the wall's own /run, where no other wall can find them.
func (b *builder) listen() error {
	for _, p := range b.Listeners {
		if !isOurs(p.Path) {
			return fmt.Errorf("%s is not in agentwall's own directory", p.Path)
		}
		err := privileged(func() error { return unix.Bind(p.FD, &unix.SockaddrUnix{Name: p.Path}) })
		if err == nil {
			err = unix.Listen(p.FD, unix.SOMAXCONN)
		}
		if err != nil {
			return &fs.PathError{Op: "listen at", Path: p.Path, Err: err}
		}
	}
	return nil
}
