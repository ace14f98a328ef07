package e2e

import (
	"strings"
	"testing"

	"agentwall/events"
	"agentwall/internal/lab"
)

func TestHeldIsHeardAtOnce(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	office, chat := l.Site("office.test"), l.Site("chat.test")
	send := lab.Shell(`printf 'user=Zo%%C3%%A9&password=hunter2' | gzip | curl -s -H 'Content-Encoding: gzip' --data-binary @- https://office.test/login`)
	run := l.Start(send.InWall("--name", "w", "--ask", "office.test", "--wait-for-approval", "--webhook", "http://chat.test/hook"))
	q := awaitHeld(l, 1)[0]
	l.Eventually("the webhook to hear of the question", func() bool { return chat.Saw("agentwall approve " + q.ID) })
	if held := matching(run.Events(), events.Event{Type: events.Held, Method: "POST", Comm: "curl"}); len(held) != 1 || held[0].ID != q.ID {
		t.Errorf("want one held event for %s: %+v", q.ID, run.Events())
	}

	follower := l.Start(lab.Command("agentwall", "pending", "--follow", "w"))
	follower.Await("user=Zoé password=(masked, 7 bytes)")
	l.OK(lab.Command("agentwall", "refuse", "--reason", "use the\nstaging site", q.ID))
	r := run.OK()
	wantOutput(t, r, `the answer was no, with the words "use the staging site"`)
	wantRequestLines(t, office.Server)
	if shown := follower.OK().Stdout; strings.Count(shown, q.ID) != 1 || !strings.Contains(shown, "s left") || strings.Contains(shown, "hunter2") {
		t.Errorf("pending --follow printed %q", shown)
	}
}

func TestLiveAllowReleasesWhatItCovers(t *testing.T) {
	t.Parallel()
	l, site, s := startAsking(t, "--wait-for-approval", "--ask-new")
	other := l.Site("new.test")
	done := s.begin(`for to in office.test/save office.test/pay new.test/x; do curl -s -d x https://$to & done; wait`)
	awaitHeld(l, 3)
	for _, rule := range []string{"POST https://office.test/save", "new.test"} {
		wantOutput(t, l.OK(lab.Command("agentwall", "allow", "w", rule)), "released 1")
	}
	left := awaitHeld(l, 1)[0]
	// An ID that is gone fails the command, and keeps no other from its answer.
	if r := l.Run(lab.Command("agentwall", "refuse", "w-nosuch", left.ID)); r.Code != 125 || !strings.Contains(r.Stderr, "w-nosuch") {
		t.Errorf("got %v", r)
	}
	done()
	r := s.OK()
	wantRequestLines(t, site.Server, "POST /save x")
	wantRequestLines(t, other.Server, "POST /x x")
	if len(matching(r.Events, events.Event{Type: events.Approved, Reason: "released"})) != 2 || len(r.Summary.Added) > 0 {
		t.Errorf("want two released, and no rule added for them: %v", r)
	}
}

func TestStandingApproval(t *testing.T) {
	t.Parallel()
	l, site, s := startAsking(t, "--wait-for-approval")
	done := s.begin(`for to in save save 'save?all=1' pay; do curl -s -d x "https://office.test/$to" & [ $to = save ] && wait; done; wait`)
	l.OK(lab.Command("agentwall", "approve", "--standing", awaitHeld(l, 1)[0].ID))
	others := awaitHeld(l, 2)
	l.OK(lab.Command("agentwall", "refuse", others[0].ID, others[1].ID))
	done()
	wantEvent(t, s.OK(), events.Event{Type: events.Approved, Reason: "standing"})
	wantRequestLines(t, site.Server, "POST /save x", "POST /save x")
}

// A job in the background shows no prompt, so the bell is all that tells of its question.
func TestHeldRingsFromTheBackground(t *testing.T) {
	k := sitAtShell(t)
	k.l.Site("office.test")
	k.press("agentwall run --ask office.test -- curl -sd x https://office.test/ </dev/null &\r")
	awaitHeld(k.l, 1)
	k.expect("\a")
}
