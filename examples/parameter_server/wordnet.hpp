// Reads the glosses of WordNet 3.0 (Copyright 2006 by Princeton University), whose lexicographers
// put each gloss into one of 45 categories, such as noun.animal or verb.motion.
#pragma once

#include <algorithm>
#include <cctype>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <random>
#include <sstream>
#include <string>
#include <vector>

namespace wordnet {

constexpr int categories = 45;

struct Gloss {
  int category = 0;
  std::vector<std::uint64_t> words;  ///< Their hashes.
};

struct Glosses {
  std::vector<Gloss> training;
  std::vector<Gloss> held_out;  ///< Every tenth.
};

/// Parses "OFFSET CATEGORY ... | GLOSS". The result has no words if the line has another form.
inline Gloss parse(const std::string& line) {
  Gloss gloss;
  const std::size_t bar = line.find('|');
  if (long offset = 0; std::istringstream(line) >> offset >> gloss.category &&
                       gloss.category >= 0 && gloss.category < categories && bar < line.size()) {
    std::string text = line.substr(bar);
    std::ranges::transform(text, text.begin(), [](unsigned char letter) {
      return static_cast<char>(std::isalnum(letter) != 0 ? std::tolower(letter) : ' ');
    });
    std::istringstream words(text);
    for (std::string word; words >> word;) {
      gloss.words.push_back(std::hash<std::string>()(word));
    }
  }
  return gloss;
}

inline Glosses read(const std::filesystem::path& folder) {
  Glosses glosses;
  std::size_t count = 0;
  for (const char* name : {"data.noun", "data.verb", "data.adj", "data.adv"}) {
    const std::string path = folder / name;
    const std::size_t count_before = count;
    std::ifstream file(path);
    int number = 1;
    for (std::string line; std::getline(file, line); ++number) {
      if (Gloss gloss = parse(line); !line.starts_with("  ")) {  // The licence is indented.
        if (gloss.words.empty()) {
          throw std::runtime_error(path + ": line " + std::to_string(number) + " is not a gloss");
        }
        (count++ % 10 == 0 ? glosses.held_out : glosses.training).push_back(std::move(gloss));
      }
    }
    if (count == count_before) {
      throw std::runtime_error(path + ": cannot be read, or has no gloss");
    }
  }
  return glosses;
}

inline std::vector<Gloss> sample(const std::vector<Gloss>& all, std::size_t count,
                                 std::mt19937& random) {
  std::vector<Gloss> chosen(count);
  std::ranges::generate(chosen, [&] { return all[random() % all.size()]; });
  return chosen;
}

}  // namespace wordnet
