//go:build vm

// These tests write sudo rules, so only scripts/test-vm runs them, in a throwaway machine.

package e2e

import (
	"strings"
	"testing"

	"agentwall/internal/lab"
	"agentwall/internal/lab/labtest"
)

// allowSudo lets alice use sudo with no password, in the lab's own /etc.
func allowSudo(l *labtest.Lab) {
	l.Need("sudo")
	l.WriteFile("/etc/sudoers", "Defaults env_reset, use_pty, secure_path=\""+l.Path()+"\"\nalice ALL=(ALL) NOPASSWD: ALL\n", 0o440)
}

func TestSudoRunsAsTheInvokingUser(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	allowSudo(l)
	home := l.Home(lab.Alice)
	l.WriteFile(home+"/.local/bin/mine", "#!/bin/sh\nid; echo $HOME $USER $LOGNAME $SUDO_USER\n", 0o755)

	r := l.OK(lab.Command("sudo", "agentwall", "run", "--summary", "summary", "mine"))
	if want := l.OK(lab.Command("id")).Stdout + home + " alice alice\n"; r.Stdout != want {
		t.Errorf("want %q: %v", want, r)
	}
	wantOutput(t, l.OK(lab.Command("stat", "-c", "%U:%n", "summary", ".config/agentwall")), "alice:summary", "alice:.config/agentwall")

	r = l.Run(lab.Command("sudo", "agentwall", "run", "--events", "/etc/roots-own", "true"))
	if wantOutput(t, r, "permission denied"); r.Code != 125 {
		t.Errorf("a file was opened as root: %v", r)
	}
	r = l.Run(lab.Command("sudo", "agentwall", "run", "nowhere"))
	if wantOutput(t, r, "PATH"); r.Code != 127 {
		t.Errorf("want 127: %v", r)
	}
}

func TestSudoCalledByAgentwall(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	l.WriteFile("/etc/sudoers", "root ALL=(ALL) ALL\n", 0o440)
	wantRefusal(t, l.Run(lab.Command("agentwall", "run", "true")), "a wall needs root")
	allowSudo(l)
	wantInheritance(t, l)
}

func TestSudoPassword(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	l.Need("sudo")
	l.WriteFile("/etc/sudoers", "Defaults use_pty\nalice ALL=(ALL) ALL\n", 0o440)
	l.WriteFile("/etc/pam.d/sudo", "auth required pam_exec.so expose_authtok /usr/bin/grep -q sesame\n"+
		"auth optional pam_permit.so\naccount required pam_permit.so\nsession required pam_permit.so\n", 0o644)
	run := lab.Shell(`echo "up $(id -un)"; read a; echo "got $a"`).InWall("--learn", "learnt")
	run.Caller = lab.Alice

	k := sitAt(l, lab.Command("agentwall", "run", "--learn", "learnt", "true"), "")
	k.expect("to raise the wall: ")
	k.press("\x03")
	if r := k.process.Wait(); r.Code == 0 {
		t.Error(r)
	}

	// That left no file in the way of this one.
	k = sitAt(l, run, "")
	k.expect("to raise the wall: ")
	k.press("sesame\r")
	k.expect("up alice")
	k.press("it\r")
	k.expect("got it")
	k.process.OK()
}

func TestSudoInDoctor(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	l.Need("sudo")
	doctor := lab.Command("agentwall", "doctor")
	l.WriteFile("/etc/pam.d/sudo", "auth required pam_exec.so expose_authtok /bin/false\naccount required pam_permit.so\nsession required pam_permit.so\n", 0o644)

	l.WriteFile("/etc/sudoers", "alice ALL=(root) NOPASSWD: "+l.Dir+"/bin/agentwall supervise --connect *\n", 0o440)
	wantDoctor(l, doctor, 0, "sudo starts your walls", "ok hooks")
	wantDoctor(l, doctor.As(lab.Bob), 1, "FAIL privilege", "systemctl enable")

	// It has a terminal to ask on, and nobody types.
	l.WriteFile("/etc/sudoers", "alice ALL=(ALL) ALL\n", 0o440)
	k := sitAt(l, doctor, "")
	k.expect("sudo wants your password", "sudo agentwall doctor", "depends on what was skipped")
	k.process.OK()
}

func TestSudoCalledByDemo(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	allowSudo(l)
	k := sitAt(l, lab.Command("agentwall", "demo").With("NO_COLOR=1"), "")
	if shown := k.expect("it calls sudo", "received ada@", "received nothing", "agentwall report"); strings.Contains(shown, "\x1b") {
		t.Error("colour despite NO_COLOR")
	}
	k.process.OK()
}
