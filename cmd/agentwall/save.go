package main

import (
	"fmt"
	"os"

	"agentwall/internal/client/policyfile"
	"agentwall/internal/control"
	"agentwall/internal/failure"
)

// changeAndSave adds a rule to a running wall and, if the wall takes it, to the policy file that its next run reads.
func changeAndSave(wall, rule string) (reply *control.Reply, file string, err error) {
	if reply, err = tellWall(wall, control.Message{Status: &control.Empty{}}); err != nil {
		return nil, "", err
	}
	switch status := reply.Status; {
	case status == nil || status.PolicyFile == "":
		return nil, "", &failure.Error{
			Message: "wall " + wall + " has no file to save to: it was started with --policy, by attach, or by an older agentwall",
			Hint:    "add the rule to its policy yourself, then: agentwall reload " + wall,
		}
	case int(status.UID) != os.Geteuid():
		// The wall's owner chose the path, so root must not write to it.
		return nil, "", &failure.Error{Message: "only a wall's owner may save a rule to their policy", Hint: "add it for this run alone"}
	default:
		file = status.PolicyFile
	}
	if reply, err = tellWall(wall, control.Message{Change: &control.Change{Rule: rule}}); err != nil {
		return nil, "", err
	}
	if err := policyfile.Save(file, rule); err != nil {
		return nil, "", fmt.Errorf("the rule holds for this run only: %w", err)
	}
	return reply, file, nil
}
