// Uses generics and inlinable functions from many standard packages.
package main

import (
	"bytes"
	"cmp"
	"container/list"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

func main() {
	ages := map[string]int{"ada": 36, "alan": 41, "grace": 85}
	names := slices.SortedFunc(maps.Keys(ages), func(a, b string) int { return cmp.Compare(ages[b], ages[a]) })
	var latest atomic.Pointer[url.URL]
	request := sync.OnceValue(func() *http.Request {
		request, _ := http.NewRequest("GET", "scheme://name/path?q=1", nil)
		return request
	})()
	request.Header.Set("Accept", strings.Join(names, ","))
	latest.Store(request.URL)
	queue := list.New()
	queue.PushBack(bytes.NewBufferString("queued").Len())
	fmt.Println(request.Header.Get("accept"), latest.Load().Query().Get("q"), queue.Front().Value)
	fmt.Println(slices.Max(slices.Collect(maps.Values(ages))), (90 * time.Second).Minutes())
}
