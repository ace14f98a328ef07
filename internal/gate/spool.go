package gate

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"agentwall/internal/gate/refusal"
	"agentwall/internal/gate/socket"
)

const (
	shownBody   = 4 << 10   // of a held body, in the question
	spoolMemory = 16 << 10  // of a held body, in memory
	maxHeldBody = 256 << 20 // of one held body
	maxSpooled  = 1 << 30   // of all held bodies' files
)

// A spool keeps the body of a held request: its start in memory and the rest in a file with no name.
type spool struct {
	quota   *quota
	memory  []byte
	file    *os.File
	size    int64
	charged int64
}

// fill reads a body of the announced length, or -1, to its end. It returns a *refusal.Error, or the reader's error.
func (s *spool) fill(body io.Reader, length int64) (err error) {
	const tooLarge = "a body that needs approval may not exceed 256 MiB"
	if length > maxHeldBody {
		return refusal.BodyTooLarge(tooLarge)
	}
	if s.memory, err = io.ReadAll(io.LimitReader(body, spoolMemory)); err != nil {
		return err
	}
	if s.size = int64(len(s.memory)); s.size < spoolMemory {
		return nil
	}
	buffer := socket.GetBuffer()
	defer socket.PutBuffer(buffer)
	for {
		n, err := body.Read(buffer[:])
		if s.size += int64(n); s.size > maxHeldBody {
			return refusal.BodyTooLarge(tooLarge)
		}
		if err := s.store(buffer[:n]); err != nil {
			return refusal.BodyTooLarge(fmt.Sprintf("there is no room to keep the body until it is judged: %v", err))
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
	}
}

func (s *spool) store(p []byte) (err error) {
	if len(p) == 0 {
		return nil
	}
	if !s.quota.take(int64(len(p))) {
		return errors.New("too much is already waiting")
	}
	s.charged += int64(len(p))
	if s.file == nil {
		if s.file, err = namelessFile(); err != nil {
			return err
		}
	}
	_, err = s.file.Write(p)
	return err
}

// namelessFile returns a file that never had a name and cannot be given one. The walled command has the same file
// system identity as the gate, so it could open a file in the moment between its making and its unlinking.
func namelessFile() (*os.File, error) {
	for _, dir := range []string{"/var/tmp", "/tmp"} { // the first is the likelier to be on disk
		if file, err := os.OpenFile(dir, os.O_RDWR|os.O_EXCL|unix.O_TMPFILE, 0); err == nil {
			return file, nil
		}
	}
	fd, err := unix.MemfdCreate("held-body", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	return os.NewFile(uintptr(fd), "held-body"), nil
}

// start returns the beginning of the body, not cut within a character.
func (s *spool) start() string {
	end := min(len(s.memory), shownBody)
	for end < len(s.memory) && end > shownBody-utf8.UTFMax && !utf8.RuneStart(s.memory[end]) {
		end--
	}
	return string(s.memory[:end])
}

func (s *spool) reader() io.Reader {
	if s.file == nil {
		return bytes.NewReader(s.memory)
	}
	return io.MultiReader(bytes.NewReader(s.memory), io.NewSectionReader(s.file, 0, s.charged))
}

func (s *spool) close() {
	if s.file != nil {
		s.file.Close()
	}
	s.quota.give(s.charged)
}
