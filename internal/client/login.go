package client

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"agentwall/internal/control"
	"agentwall/internal/failure"
	"agentwall/internal/gate/secrets"
	"agentwall/policy"
)

// keepLogin gives the command a copy of Claude Code's sign-in in which the tokens are placeholders.
func (r *run) keepLogin(q *request, s policy.Secret) error {
	path := filepath.Join(cmp.Or(os.Getenv("CLAUDE_CONFIG_DIR"), filepath.Join(r.sources.spec.Home, ".claude")), ".credentials.json")
	signIn, err := readSignIn(path)
	if s.Optional && (errors.Is(err, fs.ErrNotExist) || errors.Is(err, secrets.ErrSignedOut)) {
		return nil
	}
	secret := control.Secret{Name: s.Name, Placeholder: secrets.Placeholder("access token", signIn.AccessToken)}
	secret.Login = &control.Login{Refresh: secrets.Placeholder("refresh token", signIn.RefreshToken), ExpiresAt: signIn.ExpiresAt}
	r.conceal(q.command, signIn.AccessToken, secret.Placeholder)
	r.conceal(q.command, signIn.RefreshToken, secret.Login.Refresh)
	signIn.AccessToken, signIn.RefreshToken = secret.Placeholder, secret.Login.Refresh
	var file secrets.File
	if err == nil {
		file, err = r.withhold(q, path, control.Withheld{
			Copy: signIn.Marshal(),
			Omit: []string{".credentials.json*", ".oauth_refresh.lock*", ".storage-write.lock", ".set-aside-*"},
			Make: []string{"projects", "plans", "sessions"},
		})
	}
	if err != nil {
		return &failure.Error{Message: fmt.Sprintf("%s: %s: %v", s.Rule, path, err), Hint: "sign in outside the wall first: run claude, and then /login"}
	}
	secret.File = q.entry(file)
	q.start.Secrets = append(q.start.Secrets, secret)
	return nil
}

// readSignIn follows no link at the file's own name: Claude Code would replace that link with the wall's copy.
func readSignIn(path string) (secrets.SignIn, error) {
	dir, err := openDirectory(filepath.Dir(path))
	if err != nil {
		return secrets.SignIn{}, errors.Unwrap(err)
	}
	defer dir.Close()
	return secrets.File{Dir: dir, Name: filepath.Base(path)}.SignIn()
}
