// A linear classifier on the mean of a gloss's word embeddings.
#pragma once

#include "wordnet.hpp"

#include <Eigen/Core>

#include <vector>

namespace model {

constexpr int width = 32;
constexpr int classifier_size = wordnet::categories * width;

/// Some glosses, with the parameters that they need and the gradients of those parameters.
struct Batch {
  explicit Batch(std::vector<wordnet::Gloss> chosen) : glosses(std::move(chosen)) {
    for (const wordnet::Gloss& gloss : glosses) {
      words.insert(words.end(), gloss.words.begin(), gloss.words.end());
    }
    embeddings.resize(words.size() * width);
    embedding_gradients.resize(embeddings.size());
  }

  /// Computes the gradients of the cross-entropy. Returns the percentage of right predictions.
  double run() {
    using Rows = Eigen::Map<Eigen::Matrix<float, width, Eigen::Dynamic>>;
    const Rows weights(classifier.data(), width, wordnet::categories);
    Rows weight_gradients(classifier_gradients.data(), width, wordnet::categories);
    int right = 0;
    std::size_t first = 0;
    for (const auto& [category, own_words] : glosses) {
      const auto count = std::ssize(own_words);
      const Eigen::Vector<float, width> mean =
          Rows(&embeddings[first], width, count).rowwise().mean();
      Eigen::Vector<float, wordnet::categories> error = weights.transpose().lazyProduct(mean);
      int predicted = 0;
      error = (error.array() - error.maxCoeff(&predicted)).exp();
      error /= error.sum();
      error[category] -= 1;
      right += predicted == category ? 1 : 0;
      weight_gradients += mean.lazyProduct(error.transpose());
      Rows(&embedding_gradients[first], width, count).colwise() =
          (weights.lazyProduct(error) / static_cast<float>(count)).eval();
      first += own_words.size() * width;
    }
    return 100.0 * right / static_cast<double>(glosses.size());
  }

  std::vector<wordnet::Gloss> glosses;
  std::vector<std::uint64_t> words;  ///< Of all glosses, with repetitions.
  std::vector<float> embeddings;     ///< A row for each of `words`.
  std::vector<float> embedding_gradients;
  std::vector<float> classifier = std::vector<float>(classifier_size);
  std::vector<float> classifier_gradients = classifier;
};

}  // namespace model
