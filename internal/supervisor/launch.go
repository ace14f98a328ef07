package supervisor

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"agentwall/internal/control/spawn"

	"agentwall/internal/control"
)

// sudoUser is how sudo names the user who called it.
const sudoUser = "SUDO_UID"

// Launch connects to a client that has called sudo, and leaves a supervisor to serve it. It returns at once, so that
// sudo is gone before the client takes the terminal.
func Launch(address string) error {
	if !strings.HasPrefix(address, "@") {
		return errors.New("a client listens on an abstract address, which starts with @")
	}
	conn, err := control.Dial(address)
	if err != nil {
		return fmt.Errorf("reach the client: %w", err)
	}
	defer conn.Close()
	file, err := conn.File()
	if err != nil {
		return err
	}
	defer file.Close()
	supervisor, err := spawn.Supervisor(spawn.Spec{Client: file, Env: []string{sudoUser + "=" + os.Getenv(sudoUser)}})
	if err != nil {
		return err
	}
	return supervisor.Release()
}

// SuperviseDescriptor serves the client at the other end of an inherited socket. It returns only the errors that it
// could not tell the client.
//
// Under sudo it serves none but the user who called sudo, so a sudo rule for this command lends no identity.
func SuperviseDescriptor(fd int, options Options) error {
	file := os.NewFile(uintptr(fd), "client")
	conn, err := control.FileConn(file)
	if err != nil {
		return fmt.Errorf("descriptor %d is no client: %w", fd, err)
	}
	file.Close()
	defer conn.Close()
	if uid := os.Getenv(sudoUser); uid != "" {
		options.Caller = func(peer control.Peer) error {
			if uid != strconv.FormatUint(uint64(peer.UID), 10) {
				return errors.New("the client is not the user who called sudo")
			}
			return nil
		}
	}
	_ = Supervise(conn, options)
	return nil
}
