// Instantiates much of the C++ library: thousands of functions at -O0, and large ones with many landing pads above.
#include <algorithm>
#include <deque>
#include <functional>
#include <iostream>
#include <map>
#include <memory>
#include <regex>
#include <unordered_map>
#include <variant>

struct Sink { virtual int take(int, int, int, int, int, int, int, int) = 0; };

int searches(std::string text, Sink *sink) {
    std::regex pattern(text);
    std::smatch match;
    try {
        return std::regex_search(text, match, pattern) ? sink->take(1, 2, 3, 4, 5, 6, 7, match.size()) : 0;
    } catch (std::exception &error) {
        std::cerr << error.what();
        throw;
    }
}

int collects(std::istream &input) {
    std::map<std::string, std::deque<int>> places;
    std::unordered_map<int, std::shared_ptr<std::string>> by_length;
    std::vector<std::string> words;
    for (std::string word; input >> word; words.push_back(word)) {
        places[word].push_front(1);
        by_length[word.size()] = std::make_shared<std::string>(word);
    }
    std::stable_sort(words.begin(), words.end());
    std::sort(words.rbegin(), words.rend());
    std::variant<int, std::string, std::function<int()>> first = words.at(0);
    return words.size() + first.index();
}
