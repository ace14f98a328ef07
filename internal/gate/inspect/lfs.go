package inspect

import (
	"errors"
	"net/http"

	"agentwall/policy"
)

// readLFS reads a request to git LFS's batch API, which asks where to download objects or to upload them.
func readLFS(r Request, result *Result) error {
	body, err := wholeJSON(r)
	if err != nil {
		return err
	}
	members, err := objectOf(body, "an LFS request", "operation")
	if err != nil {
		return err
	}
	switch operation, _ := stringOf(members["operation"]); operation {
	case "download":
		result.Operations = append(result.Operations, policy.Operation{Kind: policy.GitFetch})
	case "upload":
		result.Operations = append(result.Operations, policy.Operation{Kind: policy.GitPush})
	default:
		return errors.New("the LFS request is neither a download nor an upload")
	}
	result.protocol = lfs{}
	return nil
}

type lfs struct{}

func (lfs) refusal(message string) (Answer, bool) {
	return Answer{http.StatusForbidden, "application/vnd.git-lfs+json", `{"message":` + quote(message) + "}\n"}, true
}
