package client

import (
	"os"

	"agentwall/internal/client/project"
)

// BecomeUser is for commands that read or write what a run keeps for its user. Under sudo it turns this process into
// the invoking user's for good, as a run does. It returns where that user's files are.
func BecomeUser() (project.User, error) {
	a, err := target("")
	if err == nil && a != nil {
		err = a.become()
	}
	return currentUser(), err
}

// currentUser is right for a run once it has become the command's user.
func currentUser() project.User { return project.User{Home: home(), Environ: os.Environ()} }
